import { useState } from "preact/hooks";
import { api } from "../api";
import type { Action, DraftTrial, TriedCall } from "../api/types";
import { asText, escapeInvisible, formatCount, formatMoment } from "../lib/format";
import { hasRight } from "../state/session";
import { Field, type FieldReader, Form } from "../ui/Form";
import { ActionBadge } from "./ActionBadge";

const WOULD_BE: Record<Action, string> = { deny: "denied", defer: "deferred", ask: "asked about", allow: "allowed" };
const ACTIONS = Object.keys(WOULD_BE) as Action[];

/** A form that tries one more rule on recent calls. `names` are those of the rules that it can replace. */
export function DraftRule({ names }: { names: string[] }) {
  const [trial, setTrial] = useState<DraftTrial>();
  const [action, setAction] = useState<Action>("deny");

  async function tryDraft(field: FieldReader) {
    setTrial(undefined);
    const optional = ["name", "when", "amount", "per", "approver"].map((key) => [key, field(key).trim()]);
    const rule = { ...Object.fromEntries(optional.filter(([, text]) => text)), tool: field("covers").trim(), action };
    setTrial(await api.tryDraft({ rule, everyone: !!field("everyone") }));
  }

  return (
    <section class="card" aria-label="Try a draft rule">
      <h2>Try a draft rule</h2>
      <Form submit="Try on recent calls" onSubmit={tryDraft}>
        <Field label="Covers" hint="A tool's name, or a pattern such as crm.*">
          <input name="covers" class="mono" required spellcheck={false} autocomplete="off" />
        </Field>
        <Field label="When" hint="A CEL condition, such as args.cents > 5000. With none, the rule always matches.">
          <textarea name="when" class="mono" rows={2} spellcheck={false} />
        </Field>
        <Field label="Action">
          <select value={action} onChange={(event) => setAction(event.currentTarget.value as Action)}>
            {ACTIONS.map((one) => (
              <option key={one}>{one}</option>
            ))}
          </select>
        </Field>
        {(action === "ask" || action === "defer") && (
          <Field label="Approver" hint="The role that must approve. With none, the user whose call it is decides.">
            <input name="approver" autocomplete="off" />
          </Field>
        )}
        <Field label="Amount" hint="Only for a condition on totals: what each call adds, such as args.cents.">
          <input name="amount" class="mono" spellcheck={false} autocomplete="off" />
        </Field>
        <Field label="For each" hint="Each value has its own totals, as with args.order_id.">
          <input name="per" class="mono" spellcheck={false} autocomplete="off" />
        </Field>
        {names.length > 0 && (
          <Field label="In place of">
            <select name="name">
              <option value="">No rule: add it</option>
              {names.map((name) => (
                <option key={name}>{name}</option>
              ))}
            </select>
          </Field>
        )}
        {hasRight("operator") && (
          <label class="tick">
            <input type="checkbox" name="everyone" /> Include every user's calls. This is audited
          </label>
        )}
      </Form>
      <div role="status">{trial && <Summary trial={trial} />}</div>
      {!!trial?.examples.length && (
        <ul class="rows" aria-label="Calls that may change">
          {trial.examples.map((call) => (
            <CallRow key={call.call_id} call={call} />
          ))}
        </ul>
      )}
    </section>
  );
}

function Summary({ trial }: { trial: DraftTrial }) {
  const { calls, changed, cannot_tell, damaged_turns, examples, since } = trial;
  const effects = ACTIONS.filter((one) => changed[one]).map((one) => `${changed[one]} would now be ${WOULD_BE[one]}`);
  const total = ACTIONS.reduce((sum, one) => sum + (changed[one] ?? 0), cannot_tell);
  if (cannot_tell) effects.push(`cannot tell for ${cannot_tell}`);
  return (
    <div class="verdict">
      <p>
        {calls
          ? `Of ${formatCount(calls, "call")}: ${effects.join(", ") || "none would change"}.`
          : "It covers none of the recent calls."}
        {damaged_turns > 0 && ` It could not be tried on ${formatCount(damaged_turns, "damaged turn")}.`}
      </p>
      <p class="hint">
        It was tried on the calls that you can read, since {formatMoment(since)}. Nothing was run or saved.
        {total > examples.length && ` ${examples.length} of the calls are listed.`}
      </p>
    </div>
  );
}

function CallRow({ call }: { call: TriedCall }) {
  return (
    <li>
      <div class="row-text">
        <div class="row-title">
          <ActionBadge action={call.before} /> to {call.after ? <ActionBadge action={call.after} /> : "cannot tell"}
          <code>{call.tool}</code>
          <span class="spacer" />
          <small>{formatMoment(call.time)}</small>
        </div>
        <p>
          <code>{escapeInvisible(asText(call.arguments))}</code>
        </p>
        <p>
          {call.rule && `By ${call.rule}. `}
          {call.approver && `Needs approval by the role ${call.approver}. `}
          {call.reason}
        </p>
      </div>
    </li>
  );
}
