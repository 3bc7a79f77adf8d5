import { ArrowDown, FileBraces, FolderOpen } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { api } from "../api";
import type { LogEvent } from "../api/types";
import { Attachments } from "../chat/Attachments";
import { useThread } from "../chat/context";
import { asText, formatMoment } from "../lib/format";
import { callsOf, type Step } from "../log/model";
import { CodeBlock } from "../markdown/CodeBlock";
import { Markdown } from "../markdown/Markdown";
import { hasRight } from "../state/session";
import { Button, IconButton } from "../ui/Button";
import { Collapsible } from "../ui/Collapsible";
import { useResource } from "../ui/hooks";
import { ErrorNotice, Notice } from "../ui/Notice";
import { Empty, Failed, Loading, Withheld } from "../ui/Placeholder";
import { useAutoScroll } from "../ui/useAutoScroll";
import { Attempts } from "./Attempts";

const VIEWS = ["Conversation", "Files", "Events"] as const;

/** A step's own thread, fully loaded and kept current. */
export function StepThread({ step }: { step: Step }) {
  const thread = useThread();
  const { feed, stopError } = thread;
  const [view, setView] = useState<(typeof VIEWS)[number]>("Conversation");
  const bar = useRef<HTMLDivElement>(null);
  const active = feed.activeTurn.value;

  useEffect(() => feed.watch(), [feed]);
  const older = useResource(() => feed.loadOlder(() => false), feed.state.value);

  function stop() {
    thread.stop();
    // The button is about to be removed, and the keyboard focus would be lost with it.
    bar.current?.focus();
  }

  if (feed.state.value === "missing") return <MissingStepThread step={step} />;
  if (feed.state.value === "loading") {
    return feed.error.value ? <Failed error={feed.error.value} onRetry={() => feed.refresh()} /> : <Loading />;
  }
  return (
    <>
      <div ref={bar} class="step-bar" tabIndex={-1}>
        {VIEWS.map((name) => (
          <Button key={name} kind="quiet" aria-pressed={name === view} onClick={() => setView(name)}>
            {name}
          </Button>
        ))}
        <span class="spacer" />
        {active && !active.isStopping && thread.isManageable && <Button onClick={stop}>Stop step</Button>}
        <ErrorNotice error={stopError.value && `Not stopped. ${stopError.value}`} />
        <ErrorNotice error={feed.error.value && `This may be out of date. ${feed.error.value}`} />
        <ErrorNotice error={older.error} onRetry={older.reload} />
      </div>
      <Pane key={view} label={view}>
        {view === "Conversation" ? <Attempts step={step} /> : view === "Files" ? <StepFiles /> : <RawEvents />}
      </Pane>
    </>
  );
}

function Pane({ label, children }: { label: string; children: ComponentChildren }) {
  const { view, isScrolledUp, jumpToEnd } = useAutoScroll(useThread().feed.firstSeq.value);
  return (
    <div class="transcript-frame">
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard must be able to scroll it */}
      <section ref={view} class="transcript" aria-label={label} tabIndex={0}>
        <div class="column">{children}</div>
      </section>
      {isScrolledUp && <IconButton class="jump" icon={ArrowDown} label="Jump to the end" onClick={jumpToEnd} />}
    </div>
  );
}

/** A fork copies what a step answered, but not its thread. */
function MissingStepThread({ step: { end } }: { step: Step }) {
  return (
    <div class="step-summary">
      <Notice>This step's own record is with another chat, which was deleted or is not shared with you.</Notice>
      {end?.answer && <Markdown text={end.answer} />}
    </div>
  );
}

/** The files that a step's calls returned, and the artifacts of its truncated events. */
function StepFiles() {
  const thread = useThread();
  const calls = thread.feed.log.value.turns.flatMap(callsOf);
  const files = calls.flatMap(({ end }) => (end && "result" in end && end.attachments) || []);
  const artifacts = thread.feed.events.value.flatMap(({ seq, type, data }) => {
    const call = "call_id" in data && calls.find(({ id }) => id === data.call_id);
    const name = call && type === "tool_call_completed" ? `Result of ${call.tool}` : type;
    return "artifact_id" in data && data.artifact_id ? { id: data.artifact_id, seq, name } : [];
  });

  if (!hasRight("see_tool_details")) return <Withheld what="a step's files" />;
  if (!files.length && !artifacts.length) {
    return (
      <Empty icon={FolderOpen} title="No files">
        The files that this step makes show here, as does the whole of anything that was cut to fit.
      </Empty>
    );
  }
  return (
    <>
      <Attachments attachments={files} areResults />
      {artifacts.length > 0 && (
        <ul class="chips attachments" aria-label="Artifacts">
          {artifacts.map(({ id, seq, name }) => (
            <li key={seq} class="chip">
              <a href={api.artifactUrl(thread, id)} download={`${id}.json`}>
                <span class="chip-icon">
                  <FileBraces />
                </span>
                <span class="chip-text">
                  <span>{name}</span>
                  <small>The whole of event {seq}</small>
                </span>
              </a>
            </li>
          ))}
        </ul>
      )}
    </>
  );
}

function RawEvents() {
  return (
    <div class="call">
      {useThread().feed.events.value.map((event) => (
        <Collapsible key={event.seq} class="call-fold" summary={<EventSummary event={event} />}>
          <Json event={event} />
        </Collapsible>
      ))}
    </div>
  );
}

function EventSummary({ event: { seq, type, time } }: { event: LogEvent }) {
  return (
    <>
      <span class="call-duration">{seq}</span>
      <code>{type}</code>
      <span class="spacer" />
      <span class="call-duration">{formatMoment(time)}</span>
    </>
  );
}

/** A component, so that an event is serialized only when it is expanded. */
function Json({ event }: { event: LogEvent }) {
  return <CodeBlock title={`Event ${event.seq}`} language="json" code={asText(event)} />;
}
