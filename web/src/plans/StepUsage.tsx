import { useEffect, useRef, useState } from "preact/hooks";
import { api } from "../api";
import type { Usage } from "../api/types";
import { useThread } from "../chat/context";
import { formatTokens, formatUsage, formatUsageCost, isZeroUsage } from "../lib/format";
import { Poller } from "../lib/poller";
import type { Step } from "../log/model";
import { isStepRunning } from "../log/plans";
import { totalOf } from "../log/usage";
import { hasRight } from "../state/session";

const POLL_MS = 2000;

/** The cost, or the tokens where there is no cost to show. */
export function StepUsage({ usage }: { usage?: Usage }) {
  if (!usage || isZeroUsage(usage)) return null;
  if (!hasRight("see_cost")) return <span class="spent">{formatTokens(usage)}</span>;
  return (
    <span class="spent" title={formatUsage(usage)}>
      {usage.cost_usd === null ? formatTokens(usage) : formatUsageCost(usage)}
    </span>
  );
}

/** The usage of steps. The log has it only after a step ends, so the turns of running steps are polled. */
export function useStepUsage(watched: Step[]): (steps: Step[]) => Usage {
  const { owner } = useThread();
  const [byTurn, setByTurn] = useState<Record<string, Usage>>({});
  const running = useRef<Step[]>([]);
  running.current = watched.filter(isStepRunning);
  const isRunning = running.current.length > 0;

  useEffect(() => {
    if (!isRunning) return;
    const final = new Set<string>();

    // One request at a time, as eight at once would take every connection that the browser has.
    async function poll() {
      for (const { turnIds } of running.current) {
        for (const turnId of turnIds.filter((id) => !final.has(id))) {
          // A stale figure is harmless, and the feed reports an unreachable server.
          const turn = await api.turn(turnId, owner).catch(() => undefined);
          if (!turn) return;
          if (turnId !== turnIds.at(-1)) final.add(turnId);
          setByTurn((known) => ({ ...known, [turnId]: turn.usage }));
        }
      }
    }

    return new Poller(poll, POLL_MS).start();
  }, [isRunning, owner]);

  const usagesOf = ({ end, turnIds }: Step) => (end ? (end.usage ?? []) : turnIds.flatMap((id) => byTurn[id] ?? []));
  return (steps) => totalOf(steps.flatMap(usagesOf));
}
