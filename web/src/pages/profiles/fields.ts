/** Converts the profile form's fields to settings. */

import type { Effort, ProfileSettings } from "../../api/types";
import type { FieldReader } from "../../ui/Form";

export const EFFORTS: Effort[] = ["none", "minimal", "low", "medium", "high", "xhigh"];
export const STAGES = ["step", "delegate", "verifier", "summary"];

export function settingsFrom(field: FieldReader): ProfileSettings {
  const text = (name: string) => field(name).trim() || undefined;
  const effort = (name: string) => EFFORTS.find((each) => each === field(name));
  const stages = STAGES.flatMap((stage) => {
    const own = { model: text(`${stage}.model`), effort: effort(`${stage}.effort`) };
    return own.model || own.effort ? [[stage, own]] : [];
  });
  return {
    description: text("description") ?? "",
    default: !!field("default"),
    model: field("model").trim(),
    economy: text("economy"),
    turn_usd: text("turn_usd") ? Number(field("turn_usd")) : undefined,
    effort: effort("effort"),
    efforts: EFFORTS.filter((each) => field(`offers.${each}`)),
    stages: Object.fromEntries(stages),
  };
}
