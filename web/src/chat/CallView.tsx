import { History } from "lucide-preact";
import type { ComponentChildren } from "preact";
import type { EventData } from "../api/events";
import type { JsonObject } from "../api/resources";
import { InputCard } from "../inputs/InputCard";
import { asText, formatDuration, revealHidden } from "../lib/format";
import { editedArguments, errorOf, statusOf } from "../log/calls";
import { isCliTool, reportOf, splitDiffs } from "../log/cli";
import { outputOf, sourceOf, withoutColours } from "../log/commands";
import { type Call, callsOf } from "../log/model";
import { CodeBlock } from "../markdown/CodeBlock";
import { PlanRefusal } from "../plans/PlanNotices";
import { PlanView } from "../plans/PlanView";
import { may } from "../state/account";
import { Aside } from "../ui/Aside";
import { Badge } from "../ui/Badge";
import { Diffs } from "../ui/Diffs";
import { Fold } from "../ui/Fold";
import { Erased, Withheld } from "../ui/Gap";
import { StatusIcon } from "../ui/StatusIcon";
import { useWhole } from "../ui/useWhole";
import { Attachments } from "./Attachments";
import { CommandOutput } from "./CommandOutput";
import { useThread } from "./context";
import { LateReport } from "./LateReport";
import { OutcomeCard } from "./OutcomeCard";
import { useWaitsForAnother } from "./useWaitsForAnother";

/** `isErased` is of the reply that made the call, which held its arguments. */
export function CallView({ call, isErased }: { call: Call; isErased?: boolean }) {
  const thread = useThread();
  const error = errorOf(call);
  return (
    <div class="call">
      <Fold class="call-fold" summary={<Summary call={call} />}>
        {may("see_tool_details") ? (
          <Details call={call} isErased={isErased} />
        ) : (
          <Withheld what="a call's arguments and result" />
        )}
      </Fold>
      {call.inputs.map((input) => (
        <InputCard key={input.question.input_id} sharedIn={thread.owner ? thread : undefined} input={input} />
      ))}
      {call.plan ? <PlanView callId={call.id} plan={call.plan} /> : <PlanRefusal call={call} />}
      {call.end && "result" in call.end && <Attachments attachments={call.end.attachments} areResults />}
      {call.end?.replayed && !error && <ReplayNote earlierId={call.end.replay_of} />}
      {error?.code === "skipped" && (
        <p class="settled">Not run, because an earlier call of this reply did not succeed.</p>
      )}
      {call.lateReport && <LateReport report={call.lateReport} />}
      {error?.code === "outcome_unknown" && <OutcomeCard call={call} />}
    </div>
  );
}

/** The earlier call's arguments may differ, if its tool names the ones that make two calls the same. */
function ReplayNote({ earlierId }: { earlierId?: string }) {
  const earlier = useThread()
    .feed.log.value.turns.flatMap(callsOf)
    .find(({ id }) => id === earlierId);
  const title = "Not run again: this is the result of an earlier call";
  if (!earlier || !may("see_tool_details")) return <p class="settled">{title}</p>;
  return (
    <Aside icon={History} title={title}>
      <Given tool={earlier.tool} values={editedArguments(earlier) ?? earlier.arguments} state="of the earlier call" />
    </Aside>
  );
}

function Details({ call, isErased }: { call: Call; isErased?: boolean }) {
  const error = errorOf(call);
  const edited = editedArguments(call);
  const { diffs, rest } = splitDiffs(call.tool, call.arguments);
  const reported = call.end && "result" in call.end ? reportOf(call.tool, call.end.result) : undefined;
  return (
    <>
      {isErased ? (
        <Erased what="The arguments were" />
      ) : (
        <Given tool={call.tool} values={rest} state={edited && "proposed"} />
      )}
      {!reported?.diffs.length && <Diffs diffs={diffs} />}
      {edited && <Given tool={call.tool} values={edited} state="approved" />}
      {call.end?.erased ? (
        <Erased what={error ? "The error was" : "The result was"} />
      ) : (
        <>
          {call.end && "result" in call.end && <Result tool={call.tool} end={call.end} />}
          {error && <CodeBlock title={`Error: ${error.code}`} code={error.message} />}
        </>
      )}
    </>
  );
}

function Given({ tool, values, state }: { tool: string; values: JsonObject; state?: string }) {
  const { title, ...source } = sourceOf(tool, values) ?? { title: "Arguments", language: "json", code: asText(values) };
  return <CodeBlock title={state ? `${title} ${state}` : title} {...source} />;
}

function Summary({ call }: { call: Call }): ComponentChildren {
  const { label, tone } = statusOf(call);
  const waitsForAnother = useWaitsForAnother(call);
  const durationMs = call.end?.duration_ms;
  const given = editedArguments(call) ?? call.arguments;
  const gist = [isCliTool(call.tool) && given.title, ...Object.values(given)].find(
    (value) => typeof value === "string",
  );
  return (
    <>
      <StatusIcon tone={tone} />
      <code>{call.tool}</code>
      <span class="call-gist">{revealHidden(gist?.slice(0, 120) ?? "")}</span>
      {call.wasUnasked && (
        <Badge tone={call.effect === "read" ? "neutral" : "warning"}>
          {errorOf(call) ? "Did not ask" : "Ran unasked"}
        </Badge>
      )}
      <span class={`call-status tone-${tone}`}>{waitsForAnother ? "Waiting for an answer" : label}</span>
      {durationMs !== undefined && <span class="call-duration">{formatDuration(durationMs)}</span>}
    </>
  );
}

function Result({ tool, end }: { tool: string; end: EventData["tool_call_completed"] }) {
  const { whole, showAll } = useWhole(useThread(), end);
  const output = outputOf(tool, whole.result);
  const report = reportOf(tool, whole.result);
  const language = typeof whole.result === "string" ? undefined : "json";
  return (
    <>
      {output ? (
        <CommandOutput output={output} />
      ) : report ? (
        <>
          <Diffs diffs={report.diffs} />
          {report.output && <CodeBlock title="Output" code={withoutColours(report.output)} />}
        </>
      ) : (
        <CodeBlock title="Result" language={language} code={asText(whole.result)} />
      )}
      {showAll}
    </>
  );
}
