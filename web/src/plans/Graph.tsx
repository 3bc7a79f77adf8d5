import { type ComponentChildren, Fragment } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Step } from "../log/model";
import { isEdgeOf, layOut, type Slot } from "./layout";

const EDGE_PX = 32;
const ARROW_PX = 5;

export function Graph({ steps, children: draw }: { steps: Step[]; children: (step: Step) => ComponentChildren }) {
  const frame = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  // The hovered or focused step, whose edges are highlighted.
  const [highlightedId, setHighlightedId] = useState<string>();

  useLayoutEffect(() => {
    const element = frame.current;
    if (!element) return;
    const observer = new ResizeObserver(() => setWidth(element.clientWidth));
    setWidth(element.clientWidth);
    observer.observe(element);
    return () => observer.disconnect();
  }, []);

  return (
    <div ref={frame} class="graph">
      {(width ? layOut(steps, width) : []).map((row, index) => (
        <Fragment key={index}>
          {index > 0 && <Edges into={row} highlightedId={highlightedId} />}
          <div class="graph-row">
            {row.map((slot, place) => (
              <div
                key={slot.step?.id ?? place}
                class={slot.sources.some((source) => isEdgeOf(highlightedId, source, slot)) ? "slot traced" : "slot"}
                style={{ width: `${slot.width}px` }}
                onPointerEnter={() => setHighlightedId(slot.step?.id)}
                onPointerLeave={() => setHighlightedId(undefined)}
                onFocusIn={() => setHighlightedId(slot.step?.id)}
                onFocusOut={() => setHighlightedId(undefined)}
              >
                {slot.step && draw(slot.step)}
              </div>
            ))}
          </div>
        </Fragment>
      ))}
    </div>
  );
}

/** Hidden from screen readers, because each step lists its dependencies. */
function Edges({ into, highlightedId }: { into: Slot[]; highlightedId?: string }) {
  const edges = into.flatMap((slot) => slot.sources.map((source) => ({ source, slot })));
  const traced = edges.filter(({ source, slot }) => isEdgeOf(highlightedId, source, slot));
  return (
    <svg class="edges" height={EDGE_PX} aria-hidden="true">
      <path d={edges.map(lineOf).join("")} />
      <path d={traced.map(lineOf).join("")} class="traced" />
    </svg>
  );
}

function lineOf({ source: { x: from }, slot: { x: to, step } }: { source: Slot; slot: Slot }): string {
  const bend = EDGE_PX - ARROW_PX;
  const curve = `M${from} 0C${from} ${bend * 0.7} ${to} ${bend * 0.2} ${to} ${bend}V${EDGE_PX}`;
  return step ? `${curve}M${to - 4} ${bend}L${to} ${EDGE_PX}L${to + 4} ${bend}` : curve;
}
