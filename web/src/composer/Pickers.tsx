/** Selects the agent, profile and reasoning effort of the next turn. */

import { Lock } from "lucide-preact";
import type { Effort } from "../api/types";
import { useThread } from "../chat/context";
import { loadProfiles, profiles, server } from "../state/session";
import { useResource } from "../ui/hooks";

const LABELS: Record<Effort, string> = {
  none: "No reasoning",
  minimal: "Minimal effort",
  low: "Low effort",
  medium: "Medium effort",
  high: "High effort",
  xhigh: "Highest effort",
};

export function AgentPicker() {
  const { agent, composer } = useThread();
  const { agents } = server();
  if (agents.length < 2) return null;

  function choose(event: Event) {
    composer.agent.value = (event.currentTarget as HTMLSelectElement).value;
  }

  return (
    <select class="pill" aria-label="Agent" value={agent.value} onChange={choose}>
      {agents.map(({ name, description }) => (
        <option key={name} value={name} title={description}>
          {name === "default" ? "Default agent" : name}
        </option>
      ))}
    </select>
  );
}

export function ProfilePicker() {
  const { profile, defaultProfile, lockedProfile, composer, outbox } = useThread();
  // A refusal may mean that the list has changed.
  const list = useResource(loadProfiles, outbox.messages.value.findLast(({ state }) => state === "refused")?.key);

  if (lockedProfile.value) {
    return (
      <span class="locked-profile" title="A chat keeps the profile of its first turn.">
        <Lock role="img" aria-label="Fixed profile" />
        <span>
          {lockedProfile.value}
          {list.value && !profile.value && " (removed)"}
        </span>
      </span>
    );
  }
  if (!profiles.value.length) return null;

  function choose(event: Event) {
    composer.profile.value = (event.currentTarget as HTMLSelectElement).value || undefined;
  }

  return (
    <select class="pill" aria-label="Profile" value={profile.value?.name ?? ""} onChange={choose}>
      {!defaultProfile.value && <option value="">No profile</option>}
      {profiles.value.map(({ name, description, model }) => (
        <option key={name} value={name} title={description || model}>
          {name}
        </option>
      ))}
    </select>
  );
}

export function EffortPicker() {
  const { profile, effort, composer } = useThread();
  if (!profile.value?.efforts.length) return null;
  const { efforts } = profile.value;
  const profileEffort = efforts.find((each) => each === profile.value?.effort);

  function choose(event: Event) {
    composer.effort.value = ((event.currentTarget as HTMLSelectElement).value as Effort | "") || null;
  }

  return (
    <select class="pill" aria-label="Effort" value={effort.value ?? profileEffort ?? ""} onChange={choose}>
      {!profileEffort && <option value="">Default effort</option>}
      {efforts.map((each) => (
        <option key={each} value={each}>
          {LABELS[each]}
        </option>
      ))}
    </select>
  );
}
