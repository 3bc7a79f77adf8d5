import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { PRESS_IGNORED } from "../ui/DecisionGuard";

const END_SLACK_PX = 24;
const ROUNDING_PX = 2;

/** Keeps a growing view at its end until the reader scrolls up, and in place when older content is put above. */
export function useFollow(firstSeq: number) {
  const view = useRef<HTMLDivElement>(null);
  const isFollowing = useRef(true);
  const [isAway, setAway] = useState(false);

  function jumpToEnd() {
    isFollowing.current = true;
    view.current?.scrollTo({ top: view.current.scrollHeight });
    setAway(false);
  }

  useLayoutEffect(() => {
    const element = view.current;
    if (!element?.firstElementChild) return;
    let lastTop = element.scrollTop;

    const look = () => {
      const gap = element.scrollHeight - element.scrollTop - element.clientHeight;
      const moved = element.scrollTop - lastTop;
      lastTop = element.scrollTop;
      if (gap < (moved > 0 ? END_SLACK_PX : ROUNDING_PX)) isFollowing.current = true;
      else if (moved < 0) isFollowing.current = false;
      setAway(!isFollowing.current && gap > END_SLACK_PX);
    };
    // What a reader unfolds should open under their eyes, and not be scrolled past.
    const holdOnUnfold = ({ target }: Event) => {
      if ((target as Element).closest("summary, .show-all")) isFollowing.current = false;
    };
    const observer = new ResizeObserver(() => {
      look();
      if (isFollowing.current) jumpToEnd();
    });

    observer.observe(element);
    observer.observe(element.firstElementChild);
    element.addEventListener("scroll", look, { passive: true });
    element.addEventListener("click", holdOnUnfold);
    // A card that moves with a streaming reply could never be decided.
    element.addEventListener(PRESS_IGNORED, () => {
      isFollowing.current = false;
    });
    return () => observer.disconnect();
  }, []);

  // Measured while rendering, which is before the older page reaches the document.
  const fromEnd = useMemo(() => (view.current ? view.current.scrollHeight - view.current.scrollTop : 0), [firstSeq]);
  useLayoutEffect(() => {
    if (isFollowing.current) jumpToEnd();
    else view.current?.scrollTo({ top: view.current.scrollHeight - fromEnd });
  }, [firstSeq]);

  return { view, isAway, jumpToEnd };
}
