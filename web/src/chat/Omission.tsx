import { EyeOff } from "lucide-preact";
import type { EventData } from "../api/events";
import { describePart } from "../log/omissions";
import { Notice } from "../ui/Notice";
import { useThread } from "./context";

const REASONS = {
  refused: "The provider refuses requests that contain it.",
  too_long: "It is too long for the model's context.",
  unsupported: "The model takes no such file.",
};

/** Says that the model no longer gets a part of the conversation, and why. */
export function Omission({ data: { part, reason, model } }: { data: EventData["content_omitted"] }) {
  const turn = useThread().feed.log.value.turnsById.get(part.turn_id);
  const isShortened = reason === "too_long" && part.attachment == null;
  return (
    <Notice tone="warning" icon={EyeOff}>
      <strong>
        {isShortened ? "Shortened" : "Left out"} for the model{model && ` ${model}`}:{" "}
        <bdi>{describePart(part, turn)}</bdi>.
      </strong>{" "}
      {REASONS[reason]} This chat still has it.
    </Notice>
  );
}
