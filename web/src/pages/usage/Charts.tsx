/** The usage page's charts and tables, and the metrics that they can show. */

import { Table2 } from "lucide-preact";
import { useState } from "preact/hooks";
import type { UsageReport, UsageRow } from "../../api/types";
import { formatCost, formatUsd, tokensOf } from "../../lib/format";
import { hasRight } from "../../state/session";
import { Button } from "../../ui/Button";
import { CollapsibleNote } from "../../ui/Collapsible";
import { daysIn, formatDay } from "./days";

export interface Metric {
  label: string;
  of(row: UsageRow): number;
  format(amount: number): string;
}

const formatNumber = (amount: number) => amount.toLocaleString();

export const COST: Metric = { label: "Cost", of: (row) => row.cost_usd ?? 0, format: formatUsd };
export const TOKENS: Metric = { label: "Tokens", of: tokensOf, format: formatNumber };
const CALLS: Metric = { label: "Calls", of: (row) => row.calls, format: formatNumber };
export const METRICS = [COST, TOKENS, CALLS];

function costOfRow(row: UsageRow): string {
  return formatCost(row.cost_usd, { isPartial: row.unpriced_calls > 0, isEstimated: row.estimated_calls > 0 });
}

/** The row's amount as text, which unlike a bar distinguishes "no price" from zero. */
function describeAmount(metric: Metric, row: UsageRow): string {
  return metric === COST ? costOfRow(row) : metric.format(metric.of(row));
}

function percentOf(amount: number, largest: number): string {
  return `${largest ? (100 * amount) / largest : 0}%`;
}

const MAX_COLUMNS = 366;

export function DayChart({ report, metric }: { report: UsageReport; metric: Metric }) {
  const rows = new Map(report.rows.map((row) => [row.key, row]));
  const columns = daysIn(report, MAX_COLUMNS).map((day) => ({ day, row: rows.get(day) }));
  const largest = Math.max(...columns.map(({ row }) => (row ? metric.of(row) : 0)));
  return (
    <section class="card">
      <h2>By day</h2>
      <div class="day-chart" role="img" aria-label={`${metric.label} by day. The table that follows has the figures.`}>
        <small>{largest > 0 && metric.format(largest)}</small>
        <div class="columns">
          {columns.map(({ day, row }) => (
            <div key={day} title={`${formatDay(day)}: ${row ? describeAmount(metric, row) : "no calls"}`}>
              {row && <i class="bar" style={{ height: percentOf(metric.of(row), largest) }} />}
            </div>
          ))}
        </div>
        <div class="axis">
          <small>{formatDay(columns[0]?.day ?? report.since)}</small>
          {columns.length > 1 && <small>{formatDay(report.until)}</small>}
        </div>
      </div>
      <CollapsibleNote icon={Table2} title="As a table">
        <UsageTable heading="Day" rows={report.rows} nameOf={formatDay} />
      </CollapsibleNote>
    </section>
  );
}

const INITIAL_ROWS = 10;

interface RankingProps {
  heading: string;
  rows: UsageRow[];
  metric: Metric;
  nameOf?(key: string): string;
}

/** Users, models or tools, the largest first. */
export function Ranking({ heading, rows, metric, nameOf = String }: RankingProps) {
  const [limit, setLimit] = useState(INITIAL_ROWS);
  const ranked = rows.toSorted((a, b) => metric.of(b) - metric.of(a)).slice(0, limit);
  return (
    <section class="card">
      <h2>By {heading.toLowerCase()}</h2>
      {rows.length ? (
        <UsageTable heading={heading} rows={ranked} nameOf={nameOf} barsBy={metric} />
      ) : (
        <p class="hint">No {heading.toLowerCase()} was metered in this period.</p>
      )}
      {rows.length > limit && <Button onClick={() => setLimit(rows.length)}>Show all {rows.length}</Button>}
    </section>
  );
}

interface UsageTableProps {
  /** What a row is, such as "Model". */
  heading: string;
  rows: UsageRow[];
  nameOf(key: string): string;
  /** Draws a bar in each row, which makes the table its own chart. */
  barsBy?: Metric;
}

function UsageTable({ heading, rows, nameOf, barsBy }: UsageTableProps) {
  const largest = barsBy ? Math.max(...rows.map(barsBy.of)) : 0;
  return (
    <table class="usage-table" aria-label={`Usage by ${heading.toLowerCase()}`}>
      <thead>
        <tr>
          <th scope="col">{heading}</th>
          <th scope="col">Calls</th>
          <th scope="col">Tokens</th>
          {hasRight("see_cost") && <th scope="col">Cost</th>}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={row.key}>
            <th scope="row">
              {nameOf(row.key)}
              {barsBy && <i class="bar" style={{ width: percentOf(barsBy.of(row), largest) }} />}
            </th>
            <td>{row.calls.toLocaleString()}</td>
            <td>{tokensOf(row).toLocaleString()}</td>
            {hasRight("see_cost") && <td>{costOfRow(row)}</td>}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
