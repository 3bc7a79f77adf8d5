/** Totals of a thread's cost, tokens and context use. */

import type { Usage } from "../api/types";
import { isZeroUsage, tokensOf } from "../lib/format";
import { type Log, repliesOf, type Turn } from "./model";

interface ContextUse {
  tokens: number;
  window: number;
}

/**
 * Sums the ended turns of every branch, except those that a fork copied, which count in their own thread.
 * A turn's usage includes that of its steps.
 */
export function threadUsageOf({ turns, lateCosts }: Log): Usage {
  const own = turns.slice(turns.findLastIndex((turn) => turn.fork) + 1);
  const late = lateCosts.map((cost_usd) => ({ input_tokens: 0, output_tokens: 0, cost_usd }));
  return totalOf([...own.flatMap((turn) => turn.usage ?? []), ...late]);
}

/** A coding CLI may report no usage, which does not mean that the turn was free. */
export function isUsageUnreported({ usage, entries }: Turn): boolean {
  return !!usage && isZeroUsage(usage) && usage.cost_usd === null && entries.some(({ kind }) => kind === "prompt");
}

export function totalOf(usages: readonly Usage[]): Usage {
  const sum = (read: (usage: Usage) => number | null | undefined) =>
    usages.reduce((total, usage) => total + (read(usage) ?? 0), 0);
  return {
    input_tokens: sum((usage) => usage.input_tokens),
    output_tokens: sum((usage) => usage.output_tokens),
    cached_tokens: sum((usage) => usage.cached_tokens),
    cost_usd: usages.some((usage) => usage.cost_usd !== null) ? sum((usage) => usage.cost_usd) : null,
    unpriced_tokens: sum((usage) => (usage.cost_usd === null ? tokensOf(usage) : usage.unpriced_tokens)),
    estimated: usages.some((usage) => usage.estimated),
  };
}

/** From the branch's last reply that has token counts. A reply that the server wrote has none. */
export function contextUseOf(branch: readonly Turn[]): ContextUse | undefined {
  const measured = branch
    .flatMap(repliesOf)
    .findLast(({ message }) => message.context_window && message.context_tokens);
  const { context_tokens: tokens, context_window: window } = measured?.message ?? {};
  return tokens && window ? { tokens, window } : undefined;
}
