import { signal } from "@preact/signals";
import type { RootContent } from "hast";
import type { ComponentChildren } from "preact";
import { useEffect, useMemo } from "preact/hooks";
import { CopyButton } from "../ui/Button";
import { Scrollable } from "../ui/Scrollable";

const MAX_HIGHLIGHTED_CHARS = 20_000;

const loaded = signal<typeof import("./highlighter")>();

async function loadHighlighter() {
  loaded.value = await import("./highlighter").catch(() => undefined);
}

function toElement(node: RootContent): ComponentChildren {
  if (node.type !== "element") return node.type === "text" ? node.value : null;
  return <span class={[node.properties.className].flat().join(" ")}>{node.children.map(toElement)}</span>;
}

interface Props {
  code: string;
  language?: string;
  title?: string;
}

export function CodeBlock({ code, language, title = language || "text" }: Props) {
  const highlighter = loaded.value?.highlighter;

  useEffect(() => {
    if (language && !highlighter) void loadHighlighter();
  }, [language]);

  const content = useMemo(() => {
    if (!language || !highlighter?.registered(language) || code.length > MAX_HIGHLIGHTED_CHARS) return code;
    return highlighter.highlight(language, code).children.map(toElement);
  }, [code, language, highlighter]);

  return (
    <div class="code-block">
      <div class="code-title">
        <span>{title}</span>
        <CopyButton text={code} label={`Copy ${title}`} />
      </div>
      <Scrollable>
        <pre>
          <code>{content}</code>
        </pre>
      </Scrollable>
    </div>
  );
}
