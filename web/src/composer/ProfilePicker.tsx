import { Lock } from "lucide-preact";
import { useThread } from "../chat/context";
import { loadProfiles, profiles } from "../state/profiles";
import { useResource } from "../ui/useResource";

export function ProfilePicker() {
  const { profile, defaultProfile, lockedProfile, composition, outbox } = useThread();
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
    composition.profile.value = (event.currentTarget as HTMLSelectElement).value || undefined;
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
