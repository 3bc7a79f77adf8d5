/** Notices of how a run differed from its plan. They are always visible, because the model may not mention them. */

import { ListX, Wrench } from "lucide-preact";
import { formatCount } from "../lib/format";
import { errorOf } from "../log/calls";
import type { Call, Plan, Step } from "../log/model";
import { stepProblemsOf } from "../log/plans";
import { Notice } from "../ui/Notice";

export function PlanNotices({ plan }: { plan: Plan }) {
  return (
    <>
      {plan.notes.length > 0 && (
        <Notice tone="warning" icon={Wrench}>
          <strong>The plan was changed.</strong> {plan.notes.join(" ")}
        </Notice>
      )}
      {plan.steps.map((step) => (
        <ExpansionNotice key={step.id} step={step} />
      ))}
      {stepProblemsOf(plan).map(({ steps, status: { label, tone }, reason }) => (
        <Notice key={steps[0]?.id} tone={tone === "danger" || tone === "warning" ? tone : "neutral"}>
          <strong>
            {label}: <bdi>{steps.map(({ id }) => id).join(", ")}</bdi>.
          </strong>{" "}
          {reason}
        </Notice>
      ))}
    </>
  );
}

function ExpansionNotice({ step: { id, items, expansion } }: { step: Step }) {
  if (!expansion) return null;
  const { dropped = [], dropped_count: count = 0 } = expansion;
  if (!items.length) {
    return (
      <Notice icon={ListX}>
        No items were found for <bdi>{id}</bdi>, so it was not split.
      </Notice>
    );
  }
  if (!count) return null;
  return (
    <Notice tone="warning" icon={ListX}>
      <strong>
        <bdi>{id}</bdi> left out {formatCount(count, "item")}.
      </strong>{" "}
      {dropped.join(", ")}
      {dropped.length > 0 && count > dropped.length && ", …"}
    </Notice>
  );
}

/** Shown for a call to `plan` or `delegate` that started no steps. */
export function PlanRefusal({ call }: { call: Call }) {
  const error = errorOf(call);
  if (!error || error.code === "cancelled" || (call.tool !== "plan" && call.tool !== "delegate")) return null;
  const what = call.tool === "plan" ? "This plan" : "This task";
  return (
    <Notice tone="danger">
      <strong>
        {what} {error.code === "invalid_input" ? "was invalid, and went back to the model." : "did not start."}
      </strong>{" "}
      {!call.end?.erased && !call.end?.withheld?.length && error.message}
    </Notice>
  );
}
