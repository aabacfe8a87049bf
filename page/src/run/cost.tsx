// The run's cost over time, and broken down by package, attempt or model.

import { useContext, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import Plot from "uplot";
import { Card, Choice } from "../components";
import type { Cost } from "../documents";
import { cost, duration, tokens, usd } from "../format";
import { Theme } from "../theme";
import { VirtualList } from "../virtual-list";
import { eventLink, packageLink, type Run, spanName, useRun } from "./context";

const PLOT_HEIGHT_PX = 150;

interface CostItem {
  name: string;
  cost: Cost;
  link?: string;
}

/** Adds up the lanes of each package: its worker, its candidates, their comparison and its review. */
function costsByPackage(run: Run): CostItem[] {
  const items = new Map<string | number, CostItem>();
  run.lanes.forEach((lane, index) => {
    const key = lane.package ?? index;
    const earlier = items.get(key)?.cost;
    items.set(key, {
      name: lane.package ?? lane.name,
      cost: earlier ? addCosts(earlier, lane.cost) : lane.cost,
      link: lane.package === null ? undefined : packageLink(run, lane.package),
    });
  });
  return [...items.values()];
}

const addCosts = (a: Cost, b: Cost): Cost => ({
  usd_micros: a.usd_micros + b.usd_micros,
  input_tokens: a.input_tokens + b.input_tokens,
  output_tokens: a.output_tokens + b.output_tokens,
  exact: a.exact && b.exact,
});

const GROUPINGS = {
  package: costsByPackage,
  attempt: (run: Run): CostItem[] =>
    run.spans.map((span) => ({
      name: spanName(run, span),
      cost: span.cost,
      link: eventLink(run, span.started),
    })),
  model: (run: Run): CostItem[] =>
    run.models.map(([model, cost]) => ({ name: model ?? "as agents reported", cost })),
};

export function Spending() {
  const run = useRun();
  const [grouping, setGrouping] = useState<keyof typeof GROUPINGS>("package");
  const items = useMemo(() => {
    const withCost = GROUPINGS[grouping](run).filter(
      ({ cost }) => cost.usd_micros + cost.input_tokens > 0,
    );
    return withCost.sort((a, b) => b.cost.usd_micros - a.cost.usd_micros);
  }, [run, grouping]);
  const largest = items[0]?.cost.usd_micros || 1;
  const row = (item: CostItem) => (
    <a key={item.link ?? item.name} class="cost-row" href={item.link} title={item.name}>
      <span class="name">{item.name}</span>
      <span class="meter">
        <i style={{ width: `${(100 * item.cost.usd_micros) / largest}%` }} />
      </span>
      <small class="figure">{tokens(item.cost)}</small>
      <b class="figure">{cost(item.cost)}</b>
    </a>
  );
  return (
    <Card
      id="cost"
      title="Cost"
      tools={
        <Choice options={["package", "attempt", "model"]} chosen={grouping} choose={setGrouping} />
      }
    >
      {items.length === 0 ? (
        <p class="empty">Nothing was spent.</p>
      ) : (
        <>
          <TotalCostPlot />
          <VirtualList items={items} row={row} height={8} />
        </>
      )}
    </Card>
  );
}

function TotalCostPlot() {
  const { totals, report } = useRun();
  const theme = useContext(Theme);
  const container = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const element = container.current;
    if (!element) return;
    const { color, borderColor, accentColor, fontFamily } = getComputedStyle(element);
    const axis = {
      stroke: color,
      font: `11px ${fontFamily}`,
      ticks: { show: false },
      grid: { stroke: borderColor, width: 1 },
    };
    const points = [[0, 0], ...totals, [report.wall_ms, report.cost.usd_micros]] as const;
    const size = () => ({ width: element.clientWidth, height: PLOT_HEIGHT_PX });
    const plot = new Plot(
      {
        ...size(),
        legend: { show: false },
        cursor: { show: false },
        scales: { x: { time: false } },
        axes: [
          { ...axis, size: 26, space: 80, values: (_, ticks) => ticks.map(duration) },
          { ...axis, size: 60, values: (_, ticks) => ticks.map(usd) },
        ],
        series: [
          {},
          {
            stroke: accentColor,
            fill: `color-mix(in srgb, ${accentColor} 12%, transparent)`,
            width: 2,
            points: { show: false },
            paths: Plot.paths.stepped?.({ align: 1 }),
          },
        ],
      },
      [points.map(([ms]) => ms), points.map(([, micros]) => micros)],
      element,
    );
    const observer = new ResizeObserver(() => plot.setSize(size()));
    observer.observe(element);
    return () => {
      observer.disconnect();
      plot.destroy();
    };
  }, [totals, report, theme]);
  return (
    <div ref={container} class="plot" role="img" aria-label="The run's total cost over time" />
  );
}
