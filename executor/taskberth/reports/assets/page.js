// Draws the timeline and the table of calls from the data that page.py wrote.
"use strict";

const { headings, rows, tasks, timeline } = JSON.parse(document.getElementById("data").textContent);

// No red, amber or beige: those are for failures and waits.
const TASK_COLOURS = ["#4e79a7", "#59a14f", "#b07aa1", "#3d9c9a", "#9c755f", "#7b78c9", "#d9792b", "#8a9a3b", "#2f5d62"];
const OTHER_TASKS = "#7f93a8", FAILED = "#d64545", INK = "#1f2933";
const MOST_LABELLED_BARS = 400, ROWS_AT_A_TIME = 50;

// Plotly reads tags and entities in any text.
const plain = (text) => text.replace(/[&<>]/g, (found) => `&#${found.charCodeAt(0)};`);
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const hasFailed = (row) => /^(failed|killed)/.test(row.cells[1]);
const failedName = rows.some((row) => row.cells[1] === "killed") ? "failed or killed" : "failed";
const waitColour = (kind) => (kind.includes("GPU") ? "#f0c36d" : "#ddd3c3");

function describe(row) {
  const facts = row.cells.map((cell, n) => cell && n && `${headings[n]}: ${plain(cell)}`);
  return [`<b>${plain(row.cells[0])}</b>`, ...facts.filter(Boolean)].join("<br>");
}

function drawTimeline(element) {
  const [unit, unitName] = timeline.seconds > 3 * 3600 ? [3600, "hours"] : timeline.seconds > 300 ? [60, "minutes"] : [1, "seconds"];
  const isLabelled = rows.length <= MOST_LABELLED_BARS;
  const traces = new Map(), ticks = [], labels = [], shapes = [];
  let top = 0; // in pixels, downwards

  function trace(key, made) {
    if (!traces.has(key)) traces.set(key, { x: [], y: [], hovertext: [], hoverinfo: "text", ...made });
    return traces.get(key);
  }

  function addBand(label, height) {
    if (ticks.length % 2 === 0) {
      shapes.push({ type: "rect", xref: "paper", x0: 0, x1: 1, y0: top, y1: top + height, layer: "below", fillcolor: "rgba(31,41,51,.035)", line: { width: 0 } });
    }
    ticks.push(top + height / 2);
    labels.push(plain(label).replace("NVIDIA ", ""));
    top += height;
  }

  function addLanes(group, look) {
    const height = Math.max(3, Math.min(30, 260 / group.lanes));
    for (const [began, seconds, kind, place, note, lane] of group.bars) {
      const row = rows[place], { key, name, colour, ink, rank, isWork } = look(kind, row);
      const bars = trace(key, {
        type: "bar", orientation: "h", name, legendrank: rank, base: [], width: [], text: [],
        textposition: isLabelled ? "inside" : "none", insidetextanchor: "middle", textangle: 0, textfont: { color: ink, size: 11 },
        marker: { color: colour, line: key === "failed" ? { color: colour, width: 1 } : { color: "white", width: isLabelled ? 1 : 0 } },
      });
      const bar = { base: began / unit, x: seconds / unit, y: top + 4 + (lane + 0.5) * height, width: height * 0.86 };
      for (const field in bar) bars[field].push(bar[field]);
      bars.text.push(isLabelled ? plain(row.cells[0]) : "");
      bars.hovertext.push(note ? `<b>${plain(row.cells[0])}</b><br>${plain(shortened(note, 160))}` : describe(row));
      if (isWork && row.critical) outline(bar, key === "failed");
    }
    addBand(group.label, group.lanes * height + 8);
  }

  function outline({ base, x, y, width }, isRed) {
    if (isRed && x * unit < timeline.seconds / 200) return; // it would hide the red
    const line = trace("critical path", { name: "critical path", legendrank: 2000, mode: "lines", line: { color: INK, width: 1.5 }, hoverinfo: "skip" });
    line.x.push(base, base + x, base + x, base, base, null);
    line.y.push(...[-1, -1, 1, 1, -1].map((side) => y + (side * width) / 2), null);
  }

  function addHits() {
    const marks = trace("hits", { showlegend: false, mode: "markers", marker: { symbol: "diamond", size: 9, color: "#2f8132" } });
    for (const [at, , , place] of timeline.hits) {
      marks.x.push(at / unit);
      marks.y.push(top + 14);
      marks.hovertext.push(describe(rows[place]));
    }
    addBand("cache hits", 28);
  }

  function workLook(task, row) {
    const rank = tasks.indexOf(task), look = { ink: "white", isWork: true };
    if (hasFailed(row)) return { ...look, key: "failed", name: failedName, colour: FAILED, rank: 1500 };
    const key = Math.min(rank, TASK_COLOURS.length), colour = TASK_COLOURS[key] ?? OTHER_TASKS;
    const name = key < TASK_COLOURS.length ? plain(shortened(task, 32)) : "other tasks";
    if (!row.fellBack) return { ...look, key, name, colour, rank: 2 * key };
    return { ...look, key: -1 - key, name: `${name}, fell back`, colour: `${colour}66`, ink: INK, rank: 2 * key + 1 };
  }

  for (const group of timeline.work) addLanes(group, workLook);
  if (timeline.hits.length) addHits();
  if (timeline.waits) {
    shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, y0: top, y1: top, line: { color: "#9aa5b1", width: 1, dash: "dot" } });
    addLanes(timeline.waits, (kind) => ({ key: kind, name: kind, colour: waitColour(kind), ink: INK, rank: 1600 }));
  }
  for (const [kind, steps] of Object.entries(timeline.queue).reverse()) {
    traces.set(kind, {
      name: kind, legendrank: 1600, yaxis: "y2", mode: "lines", fill: "tozeroy", fillcolor: `${waitColour(kind)}88`,
      x: steps.map(([at]) => at / unit), y: steps.map(([, count]) => count),
      line: { shape: "hv", color: waitColour(kind), width: 1.5 }, hovertemplate: `%{y} ${kind}<extra></extra>`,
    });
  }
  if (!traces.size) {
    element.textContent = "No call has run or waited.";
    return Promise.resolve();
  }

  const queueHeight = Object.keys(timeline.queue).length ? 130 : 0, height = top + queueHeight;
  const grid = { gridcolor: "#e8ebef", zeroline: false };
  const layout = {
    height: height + 100, margin: { l: 10, r: 10, t: 56, b: 44 }, barmode: "overlay", hovermode: "closest", shapes,
    font: { family: "system-ui, sans-serif", size: 12, color: INK },
    uniformtext: { mode: "hide", minsize: 10 }, hoverlabel: { align: "left", bgcolor: "white", font: { color: INK } },
    showlegend: true, legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    xaxis: { ...grid, title: { text: `${unitName} into the run`, standoff: 6 }, range: [-0.005, 1.005].map((part) => (part * timeline.seconds) / unit), anchor: queueHeight ? "y2" : "y" },
    yaxis: {
      range: [top, 0], domain: [queueHeight / height, 1], tickvals: ticks, ticktext: labels, ticklabelstandoff: 6,
      automargin: true, fixedrange: true, showgrid: false, zeroline: false,
    },
  };
  if (queueHeight) {
    layout.yaxis2 = { ...grid, domain: [0, (queueHeight - 16) / height], title: { text: "calls waiting", standoff: 8, font: { size: 12 } }, rangemode: "tozero", fixedrange: true, automargin: true };
  }
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] };
  return Plotly.newPlot(element, [...traces.values()], layout, config);
}

function showCalls(table, filter, more) {
  let shown = ROWS_AT_A_TIME, order = rows, sortedBy = null;

  function fill() {
    const words = filter.value.toLowerCase().split(" ");
    const found = order.filter((row) => words.every((word) => row.cells.some((cell) => cell.toLowerCase().includes(word))));
    table.tBodies[0].replaceChildren();
    for (const row of found.slice(0, shown)) {
      const line = table.tBodies[0].insertRow();
      line.classList.toggle("failed", hasFailed(row));
      for (const cell of row.cells) line.insertCell().textContent = cell;
    }
    more.hidden = found.length <= shown;
    more.textContent = `Show more (${shown} of ${found.length})`;
  }

  function sortBy(heading, n) {
    const isNumber = rows.some((row) => heading in row.numbers), names = new Intl.Collator(undefined, { numeric: true });
    const compare = isNumber ? (a, b) => (b.numbers[heading] ?? -1) - (a.numbers[heading] ?? -1) : (a, b) => names.compare(a.cells[n], b.cells[n]);
    order = sortedBy === heading ? [...order].reverse() : [...rows].sort(compare);
    sortedBy = heading;
    fill();
  }

  const titles = table.tHead.insertRow();
  headings.forEach((heading, n) => {
    const title = titles.appendChild(document.createElement("th"));
    title.textContent = heading === "gpu" ? "GPU" : heading;
    title.title = "Sort by this";
    title.addEventListener("click", () => sortBy(heading, n));
  });
  filter.addEventListener("input", fill);
  more.addEventListener("click", () => { shown *= 4; fill(); });
  fill();
}

showCalls(...["calls", "filter", "more"].map((id) => document.getElementById(id)));
drawTimeline(document.getElementById("timeline")).then(() => { document.body.dataset.drawn = "yes"; });
