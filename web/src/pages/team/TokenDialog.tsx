import { useState } from "preact/hooks";
import { type Token, team, type User } from "../../api/team";
import { allows, meaningOf } from "../../lib/rights";
import { may, server } from "../../state/account";
import { Field } from "../../ui/Form";
import { FormDialog } from "../../ui/FormDialog";

const DAY_S = 86_400;
const LIFETIMES_DAYS = [1, 7, 30, 90, 365];
const USUAL_DAYS = 30;

interface Props {
  user: User;
  onCreated(token: Token & { token: string }): void;
  onClose(): void;
}

export function TokenDialog({ user, onCreated, onClose }: Props) {
  const [scope, setScope] = useState("all");
  const [days, setDays] = useState(USUAL_DAYS);
  const named = new Set([...user.rights, ...server().agents.map(({ name }) => `agent:${name}`)]);
  const rights = [...named].filter((right) => allows(user.rights, right) && may(right)).sort();

  async function create(field: (name: string) => string) {
    const scopes = scope === "all" ? undefined : rights.filter((right) => field(`right:${right}`));
    const expires_in_s = days * DAY_S || undefined;
    onCreated(await team.createToken(user, { name: field("name"), scopes, expires_in_s }));
  }

  return (
    <FormDialog title="Create a token" submit="Create" onSubmit={create} onClose={onClose}>
      <Field label="Name">
        <input name="name" maxLength={200} autocomplete="off" required />
      </Field>
      <Field label="Scope">
        <select value={scope} onChange={(event) => setScope(event.currentTarget.value)}>
          <option value="all">All the role's rights</option>
          <option value="none">Read only</option>
          {rights.length > 0 && <option value="some">Chosen rights</option>}
        </select>
      </Field>
      {scope === "some" && (
        <fieldset class="checklist" aria-label="Rights">
          {rights.map((right) => (
            <label key={right}>
              <input type="checkbox" name={`right:${right}`} />
              {meaningOf(right)}
            </label>
          ))}
          <p class="hint">To send messages, it also needs an agent.</p>
        </fieldset>
      )}
      <Field label="Expires" hint="A token of your own ends with the token that you signed in with.">
        <select value={days} onChange={(event) => setDays(Number(event.currentTarget.value))}>
          {LIFETIMES_DAYS.map((count) => (
            <option key={count} value={count}>
              {count === 1 ? "In a day" : `In ${count} days`}
            </option>
          ))}
          <option value={0}>Never</option>
        </select>
      </Field>
    </FormDialog>
  );
}
