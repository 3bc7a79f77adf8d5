import { GitBranch } from "lucide-preact";
import { api } from "../api";
import type { EffectInfo, EffectState, EffectSummary, ThreadRef } from "../api/types";
import { effectsStartSeq, otherBranchEffects } from "../log/branches";
import { isCliTool } from "../log/callContent";
import { useResource } from "../ui/hooks";
import { ErrorNotice, Notice } from "../ui/Notice";
import { useThread } from "./context";

const STATES: Record<EffectState, string> = {
  started: "under way",
  done: "done",
  failed: "failed",
  not_done: "not done",
  unknown: "outcome unknown",
};

/** Lists the writes and sends of a branch that is not shown. Leaving a branch does not undo them. */
export function EffectsNotice({ by, effects }: { by: string; effects: EffectSummary[] }) {
  const counts = new Map<string, EffectSummary & { count: number }>();
  for (const effect of effects) {
    const key = `${effect.state} ${effect.tool}`;
    counts.set(key, { ...effect, count: (counts.get(key)?.count ?? 0) + 1 });
  }
  if (!counts.size) return null;
  const repeats = effects.some(({ tool }) => isCliTool(tool))
    ? "a coding CLI may do the same again"
    : "nothing is repeated without asking you";
  return (
    <Notice tone="warning" icon={GitBranch}>
      {by} has already acted. Nothing is undone, and {repeats}.
      <ul class="deeds">
        {[...counts].map(([key, { tool, state, count }]) => (
          <li key={key}>
            <code>{tool}</code> {STATES[state] ?? state}
            {count > 1 && `, ${count} times`}
          </li>
        ))}
      </ul>
    </Notice>
  );
}

async function effectsAfter(thread: ThreadRef, startSeq: number): Promise<EffectInfo[]> {
  const effects: EffectInfo[] = [];
  while (true) {
    const page = await api.effects(thread, effects.at(-1)?.seq ?? startSeq);
    effects.push(...page.effects);
    if (!page.has_more) return effects;
  }
}

/** Asks the server, because the other branches may be on pages that are not loaded. */
export function OtherBranchEffects() {
  const thread = useThread();
  const branch = thread.branch.value;
  const startSeq = effectsStartSeq(branch);
  const effects = useResource(() => effectsAfter(thread, startSeq), `${startSeq} ${thread.feed.log.value.effectsSeq}`);
  const error = effects.error && `What other branches did could not be loaded. ${effects.error}`;
  return (
    <>
      <ErrorNotice error={error} onRetry={effects.reload} />
      <EffectsNotice by="Another branch" effects={otherBranchEffects(effects.value ?? [], branch)} />
    </>
  );
}
