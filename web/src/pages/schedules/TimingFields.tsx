import { useId, useMemo } from "preact/hooks";
import { schedules } from "../../api/schedules";
import { Field } from "../../ui/Form";
import { useDebounced, useResource } from "../../ui/hooks";
import { formatIn, type Timing, timesFrom } from "./timing";

const PREVIEW_TIMES = 3;

export function TimingFields({ timing, onChange }: { timing: Timing; onChange(timing: Timing): void }) {
  const zonesId = useId();
  const zones = useMemo(() => [...new Set(["UTC", ...Intl.supportedValuesOf("timeZone")])], []);
  const bind = (name: "cron" | "localTime" | "zone") => ({
    value: timing[name],
    required: true,
    autocomplete: "off",
    spellcheck: false,
    onInput: (event: Event) => onChange({ ...timing, [name]: (event.currentTarget as HTMLInputElement).value }),
  });
  return (
    <>
      <div class="field-pair">
        <Field label="Runs">
          <select
            value={timing.repeats ? "repeatedly" : "once"}
            onChange={(event) => onChange({ ...timing, repeats: event.currentTarget.value !== "once" })}
          >
            <option value="repeatedly">Repeatedly</option>
            <option value="once">Once</option>
          </select>
        </Field>
        <Field label="Time zone">
          <input list={zonesId} autocapitalize="off" {...bind("zone")} />
        </Field>
      </div>
      {timing.repeats ? (
        <Field key="cron" label="Cron expression" hint="Minute, hour, day of the month, month, day of the week.">
          <input autocapitalize="off" {...bind("cron")} />
        </Field>
      ) : (
        <Field key="localTime" label="Date and time">
          <input type="datetime-local" max="9999-01-01T00:00" {...bind("localTime")} />
        </Field>
      )}
      <Preview timing={timing} />
      <datalist id={zonesId}>
        {zones.map((zone) => (
          <option key={zone} value={zone} />
        ))}
      </datalist>
    </>
  );
}

async function nextTimes(timing: Timing): Promise<string[]> {
  if (!timing.zone.trim() || !(timing.repeats ? timing.cron.trim() : timing.localTime)) return [];
  const { cron, at, timezone = "" } = timesFrom(timing);
  if (at && Date.parse(at) <= Date.now()) throw new Error("That time has passed.");
  const times = at ? [at] : (await schedules.preview(cron ?? "", timezone, PREVIEW_TIMES)).times;
  return times.map((time) => formatIn(time, timezone));
}

function Preview({ timing }: { timing: Timing }) {
  const settled = useDebounced(timing);
  const { value: times, error } = useResource(() => nextTimes(settled), settled);

  return (
    <div class="next-times" role="status" aria-label="Next times">
      <small>Next times</small>
      {error ? (
        <p class="tone-danger">{error}</p>
      ) : (
        <ol>
          {times?.map((time) => (
            <li key={time}>{time}</li>
          ))}
        </ol>
      )}
    </div>
  );
}
