import { escapeInvisible } from "../lib/format";
import type { FileDiff } from "../log/callContent";
import { CopyButton } from "./Button";
import { Scrollable } from "./Scrollable";

const KINDS: Record<string, string> = { "+": "added", "-": "removed", "@": "hunk" };

export function Diffs({ diffs }: { diffs: FileDiff[] }) {
  return diffs.map((change, index) => <Diff key={index} {...change} />);
}

function Diff({ path, diff }: FileDiff) {
  const lines = escapeInvisible(diff).split("\n");
  const count = (sign: string) => lines.filter((line) => line.startsWith(sign)).length;
  return (
    <div class="code-block diff">
      <div class="code-title">
        <code>{escapeInvisible(path)}</code>
        <span class="added">+{count("+")}</span>
        <span class="removed">−{count("-")}</span>
        <CopyButton text={diff} label="Copy diff" />
      </div>
      <Scrollable>
        <pre>
          {lines.map((line, index) => (
            <code key={index} class={KINDS[line.charAt(0)]}>
              {line}
            </code>
          ))}
        </pre>
      </Scrollable>
    </div>
  );
}
