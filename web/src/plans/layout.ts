/**
 * Lays out a plan in rows, from the top down, to fit a width. The browser sets the heights.
 * An edge that skips a row runs through a channel in that row, so no edge passes behind a step.
 */

import type { Step } from "../log/model";

const GAP_PX = 8;
const CHANNEL_PX = 4;
const MIN_WIDTH_PX = 136;
const MAX_WIDTH_PX = 260;

/** A step or, without one, a channel. Every edge into a channel leads to all of its `targets`. */
export interface Slot {
  step?: Step;
  /** The steps in later rows that it leads to. */
  targets: Step[];
  /** In the row above. */
  sources: Slot[];
  /** The position of its center. */
  x: number;
  width: number;
}

export function layOut(steps: readonly Step[], width: number): Slot[][] {
  const rows: Slot[][] = [];
  const maxPerRow = Math.max(1, Math.floor(width / (MIN_WIDTH_PX + GAP_PX)));
  for (const row of rowsOf(steps, maxPerRow)) {
    const above = rows.at(-1) ?? [];
    const boxes = row.map((step) => ({
      step,
      targets: steps.filter(({ needs }) => needs.includes(step.id)),
      sources: above.filter(({ targets }) => targets.includes(step)),
    }));
    rows.push(positionSlots([...boxes, ...edgeChannels(row, above)], width, steps.length === 1));
  }
  return rows;
}

/** Whether the line between two slots is part of an edge into or out of that step. */
export function isEdgeOf(stepId: string | undefined, source: Slot, { step, targets }: Slot): boolean {
  const comesFromIt = (slot: Slot): boolean => (slot.step ? slot.step.id === stepId : slot.sources.some(comesFromIt));
  return (step ? [step] : targets).some(({ id }) => id === stepId) || comesFromIt(source);
}

/** Puts each step in the first row with space below its dependencies. A map gets its own row, to expand in. */
function rowsOf(steps: readonly Step[], maxPerRow: number): Step[][] {
  const rows: Step[][] = [];
  for (let left = steps; left.length; left = left.filter((step) => !rows.at(-1)?.includes(step))) {
    const ready = left.filter(({ needs }) => !left.some(({ id }) => needs.includes(id)));
    const plain = ready.filter((step) => !step.mapOver);
    // The server allows no cycle, but one must not hang the page.
    rows.push(plain.length ? balancedRow(plain, maxPerRow) : (ready.length ? ready : left).slice(0, 1));
  }
  return rows;
}

/** Six steps with at most five in a row are split into three and three. */
function balancedRow(steps: Step[], maxPerRow: number): Step[] {
  return steps.slice(0, Math.ceil(steps.length / Math.ceil(steps.length / maxPerRow)));
}

type Unplaced = Omit<Slot, "x" | "width">;

/** Edges to the same steps share a channel. */
function edgeChannels(row: Step[], above: Slot[]): Unplaced[] {
  const channels = new Map<string, Unplaced>();
  for (const source of above) {
    const targets = source.targets.filter((step) => !row.includes(step));
    const key = JSON.stringify(targets.map(({ id }) => id));
    if (targets.length) channels.set(key, { targets, sources: [...(channels.get(key)?.sources ?? []), source] });
  }
  return [...channels.values()];
}

/** Orders the slots by the mean position of their sources, so that few edges cross. */
function positionSlots(slots: Unplaced[], width: number, isOnlyStep: boolean): Slot[] {
  const preferredX = ({ sources }: Unplaced) =>
    sources.length ? sum(sources.map(({ x }) => x)) / sources.length : width;
  const boxes = slots.filter(({ step }) => step);
  const gaps = (slots.length - 1) * GAP_PX;
  const share = (width - gaps - (slots.length - boxes.length) * CHANNEL_PX) / boxes.length;
  const boxWidth = isOnlyStep || boxes[0]?.step?.mapOver ? share : Math.min(share, MAX_WIDTH_PX);
  const sized = slots
    .toSorted((a, b) => preferredX(a) - preferredX(b))
    .map((slot) => ({ ...slot, width: slot.step ? boxWidth : CHANNEL_PX }));
  let left = (width - gaps - sum(sized.map((slot) => slot.width))) / 2;
  return sized.map((slot) => {
    const x = left + slot.width / 2;
    left += slot.width + GAP_PX;
    return { ...slot, x };
  });
}

function sum(numbers: number[]): number {
  return numbers.reduce((total, one) => total + one, 0);
}
