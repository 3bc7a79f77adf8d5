import { revealHidden } from "../lib/format";
import { splitDiffs } from "../log/cli";
import { Diffs } from "../ui/Diffs";
import { Notice } from "../ui/Notice";
import { Arguments } from "./Arguments";
import type { DetailsProps } from "./controls";

const WARNINGS: Record<string, string> = {
  outcome_unknown: "An earlier call to this tool has an unknown outcome. This one may repeat it.",
  left_behind: "Another branch has already made this call, and it may have taken effect.",
  repeat: "The same call was made before, and may have taken effect. If so, approving does it again.",
  target_changed: "What this call acts on has changed since it was approved.",
};

export function ApprovalDetails({ question, showAll }: DetailsProps) {
  const warning = WARNINGS[question.why];
  const { diffs, rest } = splitDiffs(question.tool, question.arguments);
  return (
    <>
      {warning && <Notice tone="warning">{warning}</Notice>}
      {question.reason && <p class="hint verbatim">Why you are asked: {question.reason}</p>}
      {question.preview && <p class="verbatim">{revealHidden(question.preview)}</p>}
      <Arguments values={rest} />
      <Diffs diffs={diffs} />
      {showAll}
      {question.deferred && <p class="hint">The turn does not wait. If you approve, this runs in a new one.</p>}
    </>
  );
}
