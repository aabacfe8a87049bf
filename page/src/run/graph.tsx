// The graph of packages, which shows their states and why each depends on another.

import { Graph as Dag, layout, type Point } from "@dagrejs/dagre";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Card } from "../components";
import type { Dependency } from "../documents";
import { cost, count, toneOf } from "../format";
import { packageLink, type Run, useRun } from "./context";

/** A larger graph is shown as a grid, and only the part around one package is drawn. */
const MAX_DRAWN = 48;
const MAX_NEIGHBOURHOOD = 12;
/** A repair depends on nearly every other package, and that many arrows would hide the rest. */
const MAX_REPAIR_EDGES = 4;
const MAX_EXPLAINED = 6;
const NODE_HEIGHT_PX = 52;
const MIN_NODE_WIDTH_PX = 168;
/** A name that is too long for a node of this width takes two lines. */
const MAX_NODE_WIDTH_PX = 310;
const NODE_PADDING_PX = 42;
const NODE_CHARACTER_PX = 8;

interface Size {
  width: number;
  height: number;
}

/** All nodes have the size that the longest name needs. */
function nodeSize(nameLength: number): Size {
  const needed = NODE_PADDING_PX + nameLength * NODE_CHARACTER_PX;
  return needed > MAX_NODE_WIDTH_PX
    ? { width: MAX_NODE_WIDTH_PX, height: NODE_HEIGHT_PX + 14 }
    : { width: Math.max(needed, MIN_NODE_WIDTH_PX), height: NODE_HEIGHT_PX };
}

interface Edge extends Dependency {
  later: string;
}

function edgesOf(run: Run): Edge[] {
  return run.packages.flatMap(({ needs }, index) => {
    const hasFewRepairs = needs.filter(({ kind }) => kind === "repair").length <= MAX_REPAIR_EDGES;
    const drawn = needs.filter(({ kind }) => hasFewRepairs || kind !== "repair");
    const distinct = new Map(drawn.toReversed().map((need) => [need.package, need]));
    return [...distinct.values()].map((need) => ({
      ...need,
      later: run.report.packages[index]?.id ?? "",
    }));
  });
}

/** Returns `focus` and the packages that are closest to it in the graph. */
function neighbourhood(focus: string, edges: Edge[]): Set<string> {
  const found = new Set([focus]);
  // A set's iterator also visits items that are added later, so this is a breadth-first search.
  for (const id of found) {
    for (const edge of edges) {
      if (found.size === MAX_NEIGHBOURHOOD) return found;
      if (edge.later === id || edge.package === id)
        found.add(edge.later === id ? edge.package : edge.later);
    }
  }
  return found;
}

function layOut(edges: Edge[], size: Size) {
  const dag = new Dag().setGraph({
    rankdir: "LR",
    nodesep: 14,
    ranksep: 40,
    marginx: 0,
    marginy: 2,
  });
  for (const edge of edges) {
    dag.setNode(edge.package, { ...size }).setNode(edge.later, { ...size });
    dag.setEdge(
      edge.package,
      edge.later,
      edge.kind === "stated" ? {} : { width: 44, height: 14, labelpos: "c" },
    );
  }
  if (edges.length > 0) layout(dag);
  return dag;
}

/** Returns an SVG path between the sides of two nodes. It is horizontal at each bend. */
function curve(from: Point & Size, bends: Point[], to: Point & Size): string {
  let last = { x: from.x + from.width / 2, y: from.y };
  let path = `M${last.x},${last.y}`;
  for (const next of [...bends.slice(1, -1), { x: to.x - to.width / 2 - 2, y: to.y }]) {
    const middle = (last.x + next.x) / 2;
    path += `C${middle},${last.y} ${middle},${next.y} ${next.x},${next.y}`;
    last = next;
  }
  return path;
}

export function Graph() {
  const run = useRun();
  const { packages } = run.report;
  const isLarge = packages.length > MAX_DRAWN;
  const notable = ["waiting for you", "failed", "running"].map((wanted) =>
    packages.find(({ state }) => state === wanted),
  );
  const focus = run.selectedPackage ?? (notable.find(Boolean) ?? packages[0])?.id ?? "";
  const all = edgesOf(run);
  const drawn = isLarge ? neighbourhood(focus, all) : new Set(packages.map(({ id }) => id));
  const edges = all.filter((edge) => drawn.has(edge.package) && drawn.has(edge.later));
  // The layout is slow, so it is cached by the value of the edges and not by their identity.
  const edgesJson = JSON.stringify(edges);
  const nameLength = Math.max(0, ...[...drawn].map((id) => id.length));
  const size = useMemo(() => nodeSize(nameLength), [nameLength]);
  const dag = useMemo(() => layOut(JSON.parse(edgesJson), size), [edgesJson, size]);
  const { width, height } = dag.graph();
  // The drawing may be larger than its box. A small graph never changes, so it is scrolled only once.
  const [firstFocus] = useState(focus);
  const centred = isLarge ? focus : firstFocus;
  const drawing = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const box = drawing.current;
    if (!box || !dag.hasNode(centred)) return;
    const { x, y } = dag.node(centred);
    box.scrollTo(x - box.clientWidth / 2, y - box.clientHeight / 2);
  }, [dag, centred]);

  const states = new Map<string, number>();
  for (const { state } of packages) states.set(state, (states.get(state) ?? 0) + 1);
  const legend = [...states].map(([state, number]) => (
    <span key={state} class={`key ${toneOf(state)}`}>
      {number} {state}
    </span>
  ));
  return (
    <Card id="graph" title="Graph" tools={legend}>
      <div class="padded stack">
        {packages.length === 0 && <p class="muted">The plan has no packages yet.</p>}
        {isLarge && <PackageGrid focus={focus} />}
        {edges.length > 0 && (
          <div ref={drawing} class="drawing">
            <div style={{ width: `${width}px`, height: `${height}px` }}>
              <svg
                width={width}
                height={height}
                role="img"
                aria-label="Which package comes after which"
              >
                <marker
                  id="arrow"
                  viewBox="0 0 8 8"
                  refX="7"
                  refY="4"
                  markerWidth="6"
                  markerHeight="6"
                  orient="auto"
                >
                  <path d="M0 0L8 4L0 8z" />
                </marker>
                {edges.map((edge) => {
                  const { points, x, y } = dag.edge(edge.package, edge.later);
                  return (
                    <g key={`${edge.package}/${edge.later}`} class={`edge ${edge.kind}`}>
                      <title>{explain(edge)}</title>
                      <path d={curve(dag.node(edge.package), points, dag.node(edge.later))} />
                      {edge.kind !== "stated" && (
                        <text x={x} y={y}>
                          {edge.kind}
                        </text>
                      )}
                    </g>
                  );
                })}
              </svg>
              {packages.map(
                ({ id }, index) =>
                  dag.hasNode(id) && <Node key={id} index={index} size={size} at={dag.node(id)} />,
              )}
            </div>
          </div>
        )}
        <div class="unconnected">
          {packages.map(
            ({ id }, index) =>
              drawn.has(id) && !dag.hasNode(id) && <Node key={id} index={index} size={size} />,
          )}
        </div>
        {edges
          .filter(({ kind }) => kind !== "stated")
          .slice(0, MAX_EXPLAINED)
          .map((edge) => (
            <small key={explain(edge)}>{explain(edge)}.</small>
          ))}
      </div>
    </Card>
  );
}

const explain = (edge: Edge) => `${edge.later} comes after ${edge.package}, ${edge.explanation}`;

function Node({ index, size, at }: { index: number; size: Size; at?: Point }) {
  const run = useRun();
  const report = run.report.packages[index];
  if (!report) return null;
  const position = at && { left: `${at.x - size.width / 2}px`, top: `${at.y - size.height / 2}px` };
  return (
    <a
      class={`node ${toneOf(report.state)}`}
      style={{ width: `${size.width}px`, height: `${size.height}px`, ...position }}
      href={packageLink(run, report.id)}
      title={run.packages[index]?.note}
      aria-current={report.id === run.selectedPackage}
    >
      <b class="name">{report.id}</b>
      <small>
        <em>{report.state}</em>
        {report.attempts > 1 && ` · ${report.attempts} tries`}
        {report.cost.usd_micros > 0 && ` · ${cost(report.cost)}`}
      </small>
    </a>
  );
}

/** One square for each package. They are not tab stops, because the timeline has the same links. */
function PackageGrid({ focus }: { focus: string }) {
  const run = useRun();
  return (
    <>
      <div class="map">
        {run.report.packages.map(({ id, state }) => (
          <a
            key={id}
            class={toneOf(state)}
            href={packageLink(run, id)}
            title={`${id}: ${state}`}
            tabIndex={-1}
            aria-current={id === focus}
          >
            <span hidden>{id}</span>
          </a>
        ))}
      </div>
      <small>
        Each square is one of {count(run.packages.length, "package")}. These are the ones around{" "}
        {focus}:
      </small>
    </>
  );
}
