/** Turns form a tree, and the transcript shows one chain of it. */

import type { EffectInfo } from "../api/types";
import type { Log, Turn } from "./model";

interface Branch {
  turns: Turn[];
  /** Whether the first of the turns is a root. If not, older pages hold more of the chain. */
  isComplete: boolean;
}

/** The newest chain that passes through a turn, or the newest of all. */
export function branchThrough(log: Log, turnId?: string): Branch {
  const turns: Turn[] = [];
  for (let turn = newestUnder(log, turnId); turn; turn = log.turnsById.get(turn.opening?.parent_turn_id ?? "")) {
    turns.push(turn);
  }
  const first = turns.reverse()[0]?.opening;
  return { turns, isComplete: first !== undefined && !first.parent_turn_id };
}

/** The newest descendant of a turn. If that is an interrupt, the last of the queued turns that it overtook. */
function newestUnder({ turns, turnsById }: Log, turnId = ""): Turn | undefined {
  const children = new Map<string | undefined, Turn[]>();
  for (const turn of turns) {
    const parentId = turn.opening?.parent_turn_id ?? undefined;
    children.set(parentId, [...(children.get(parentId) ?? []), turn]);
  }
  const chosen = turnsById.get(turnId);
  const descendants = chosen ? [chosen] : turns;
  if (chosen) for (const turn of descendants) descendants.push(...(children.get(turn.id) ?? []));
  let leaf = newestOf(descendants);
  while (leaf && children.has(leaf.id)) leaf = newestOf(children.get(leaf.id) ?? []);
  return leaf;
}

/** A turn whose opening is not loaded is older than any whose opening is. */
function newestOf(turns: Turn[]): Turn | undefined {
  const order = ({ opening, firstSeq }: Turn) => (opening ? firstSeq : 0);
  return turns.length ? turns.reduce((newest, turn) => (order(turn) >= order(newest) ? turn : newest)) : undefined;
}

export function versionOf(turn: Turn): number {
  return turn.opening?.sibling_index ?? 0;
}

/** The turn and its siblings, as far as they are loaded. The later ones always are. */
export function versionsOf(log: Log, turn: Turn): Turn[] {
  const { opening } = turn;
  if (!opening) return [turn];
  return log.turns.filter((other) => other.opening && other.opening.parent_turn_id === opening.parent_turn_id);
}

export function versionCount(log: Log, turn: Turn): number {
  return Math.max(...versionsOf(log, turn).map(versionOf)) + 1;
}

/** The `seq` after which no effect can belong to an ancestor that is not loaded. */
export function effectsStartSeq({ turns, isComplete }: Branch): number {
  return isComplete ? 0 : (turns[0]?.lastSeq ?? 0);
}

/** What other branches did, or may have done. */
export function otherBranchEffects(effects: readonly Omit<EffectInfo, "call_id" | "recorded">[], branch: Branch) {
  const shown = new Set(branch.turns.map((turn) => turn.id));
  const startSeq = effectsStartSeq(branch);
  return effects.filter(({ turn_id, seq, state }) => seq > startSeq && !shown.has(turn_id) && state !== "not_done");
}
