// Draws the panels. Every number comes from the scene: nothing here knows any statistics.
"use strict";

const BLUE = "#1f6fb2", ORANGE = "#d9620f", GREY = "#7b8794", INK = "#1f2933", GREEN = "#2e8555";
const LOGLIK_DEPTH = 8; // how far below its top the log-likelihood is shown

// Plotly reads a few HTML tags in any text.
const plain = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const highest = (values) => values.reduce((best, value) => (value > best ? value : best), -Infinity);
const line = (x, y, color, style = {}) => ({ x, y, mode: "lines", line: { color, width: 2, ...style } });
const dots = (x, y, color, style = {}) => ({ x, y, mode: "markers", marker: { color, size: 9, ...style } });
const named = (name, trace) => ({ ...trace, name, showlegend: true });
const stems = (x, y, color, width) =>
  line(x.flatMap((at) => [at, at, null]), y.flatMap((height) => [0, height, null]), color, { width });
const fromZero = (top) => [-0.04 * top, 1.08 * top];

function draw(id, traces, [xTitle, xaxis], [yTitle, yaxis], extra = {}) {
  const axis = (title, more) => ({
    title: { text: plain(title), standoff: 6 }, fixedrange: true, automargin: true, exponentformat: "e",
    gridcolor: "#eef1f4", zerolinecolor: "#c5ccd4", ...more,
  });
  const layout = {
    margin: { l: 54, r: 8, t: 8, b: 40 }, font: { family: "system-ui, sans-serif", size: 12, color: INK },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemwidth: 30, font: { size: 11 } },
    xaxis: axis(xTitle, xaxis), yaxis: axis(yTitle, yaxis), ...extra,
  };
  const data = traces.map((trace) => ({ showlegend: false, hoverinfo: "x+y", ...trace }));
  Plotly.react(id, data, layout, { displayModeBar: false, responsive: true });
}

// A view is the scene at one position of the sliders: `cell` is its place in the arrays, and `cells` are the places
// reached by moving the slider `along`.
const heightsAt = ({ scene }, cell) => scene.y.map((_, row) => scene.heights[cell * scene.y.length + row]);
const alongAxis = ({ slider }) => [slider.name, { range: [slider.values[0], slider.values.at(-1)] }];

function drawDensity(view) {
  const { scene, cell } = view, size = scene.x.length;
  const curvesAt = (at) => Array.from({ length: scene.curves }, (_, curve) => {
    const first = (at * scene.curves + curve) * size;
    return Array.from(scene.density.subarray(first, first + size));
  });
  const curves = curvesAt(cell), exact = (_, row) => scene.exact[row];
  const y = scene.y.filter(exact), heights = heightsAt(view, cell).filter(exact);
  const censored = scene.y.filter((_, row) => !scene.exact[row]);
  const shapes = curves.map((curve) => (scene.discrete
    ? { type: "bar", x: scene.x, y: curve, marker: { color: ORANGE, opacity: 0.35 } }
    : { ...line(scene.x, curve, ORANGE), fill: "tozeroy", fillcolor: "rgba(217, 98, 15, 0.08)" }));
  const ticks = scene.levels ? { tickvals: scene.x, ticktext: scene.x.map((code) => plain(scene.levels[code])) }
    : scene.discrete && size < 12 ? { dtick: 1 } : {};
  const top = Math.max(1.3 * highest(curvesAt(view.home).flat()), highest([...curves.flat(), ...heights]));
  draw("density",
    [...shapes, stems(y, heights, BLUE, 1.5), dots(y, heights, BLUE), dots(censored, censored.map(() => 0), BLUE, { symbol: "circle-open" })],
    [scene.response, ticks], [scene.discrete ? "probability" : "density", { range: fromZero(top) }], { barmode: "overlay" });
}

// The likelihood of a censored row is a probability, which may dwarf the densities, so the scale is then logarithmic.
function drawEach(view) {
  const { scene, slider, cells, cell, value } = view, table = cells.map((at) => heightsAt(view, at));
  const x = scene.y.flatMap(() => [...slider.values, null]);
  const y = scene.y.flatMap((_, row) => [...table.map((heights) => heights[row]), null]);
  draw("each",
    [{ ...line(x, y, BLUE, { width: 1.3 }), opacity: 0.75 }, dots(scene.y.map(() => value), heightsAt(view, cell), ORANGE, { size: 7 })],
    alongAxis(view), ["likelihood", scene.exact.includes(false) ? { type: "log", dtick: 1 } : { rangemode: "tozero" }]);
}

function drawRelative(view) {
  const { scene, slider, cells, cell, value } = view;
  draw("relative",
    [{ ...line(slider.values, cells.map((at) => scene.relative[at]), BLUE), fill: "tozeroy", fillcolor: "rgba(31, 111, 178, 0.08)" },
      stems([value], [scene.relative[cell]], ORANGE, 1.5), dots([value], [scene.relative[cell]], ORANGE)],
    alongAxis(view), ["relative likelihood", { range: fromZero(1) }]);
}

function drawLoglik(view) {
  const { scene, slider, cells, cell, value, score } = view, height = scene.loglik[cell];
  const half = (slider.values.at(-1) - slider.values[0]) / 6;
  const traces = [
    line(slider.values, cells.map((at) => scene.loglik[at]), BLUE),
    named("tangent", line([value - half, value + half], [height - half * score, height + half * score], ORANGE)),
    dots([value], [height], ORANGE),
  ];
  if (scene.parabola) {
    const parabola = line(slider.values, cells.map((at) => scene.parabola[at]), INK, { dash: "dot", width: 1.5 });
    traces.splice(1, 0, named("information parabola", parabola));
  }
  const depth = Math.max(LOGLIK_DEPTH, 1.15 * (scene.top - height) || 0);
  draw("loglik", traces, alongAxis(view), ["log-likelihood", { range: [scene.top - depth, scene.top + depth / 8] }]);
}

function drawVotes({ scene, cell, along, slider, score }) {
  const count = scene.y.length, places = [...scene.y.keys()], gap = Math.ceil(count / 8), every = count > 8 ? Math.ceil(count / 4) : 1;
  const votes = places.map((row) => scene.votes[(cell * count + row) * scene.sliders.length + along]);
  const ticks = places.filter((row) => row % every === 0);
  draw("votes",
    [{ type: "bar", x: places, y: votes, hovertext: scene.labels.map(plain), hoverinfo: "text+y", marker: { color: votes.map((vote) => (vote > 0 ? BLUE : GREY)) } },
      { type: "bar", x: [count + gap - 0.5], y: [score], width: gap * 0.8, hoverinfo: "y", marker: { color: ORANGE } }],
    [scene.response, {
      zeroline: false, tickangle: 0, range: [-0.7, count + 1.6 * gap],
      tickvals: [...ticks, count + gap - 0.5],
      ticktext: [...ticks.map((row) => plain(scene.labels[row].split(" (")[0].slice(0, 7))), "sum"],
    }],
    [`score for ${slider.name}`, {}], { barmode: "overlay" });
}

function drawSurface({ scene, position }) {
  const [first, second] = scene.sliders, at = ([i, j]) => [[first.values[i]], [second.values[j]]];
  // With no maximum, a share of the highest value would show only the last row of the grid.
  const [heights, low, high] = scene.estimate ? [scene.relative, 0, 1] : [scene.loglik, scene.top - 5, scene.top];
  const z = second.values.map((_, j) => first.values.map((_, i) => Math.max(heights[i * second.values.length + j], low - 1)));
  const size = (high - low) / 8;
  const traces = [{
    type: "contour", x: first.values, y: second.values, z, showscale: false, hoverinfo: "x+y+z", zmin: low, zmax: high,
    colorscale: [[0, "#ffffff"], [0.15, "#dcebf7"], [1, BLUE]], contours: { start: low + size / 2, end: high, size },
    line: { color: "#8fb4d4", width: 0.6 },
  }];
  if (scene.estimate) traces.push(named("maximum", dots(...at(scene.estimate), INK, { symbol: "x" })));
  traces.push(named("candidate", dots(...at(position), ORANGE, { size: 11, line: { color: "#fff", width: 1.5 } })));
  draw("surface", traces, alongAxis({ slider: first }), alongAxis({ slider: second }));
}

function drawSampling({ scene, along, slider }, size) {
  const { sizes } = scene.sampling, study = scene.sampling.parameters[along], sample = study.samples[size];
  const shapes = [named("MLE", { type: "bar", x: sample.x, y: sample.likelihood, marker: { color: BLUE, opacity: 0.55 } })];
  const curves = [named("MLE", { ...line(sizes, study.likelihood, BLUE), mode: "lines+markers" })];
  if (study.moments) {
    shapes.push(named("moments", line(sample.x, sample.moments, GREEN, { shape: "hvh", width: 1.5 })));
    curves.push(named("moments", line(sizes, study.moments, GREEN, { width: 1.5 })));
  }
  if (study.bound) {
    shapes.push(named("bound", line(study.fine, sample.bound, INK, { dash: "dot", width: 1.5 })));
    curves.push(named("bound", line(sizes, study.bound, INK, { dash: "dot", width: 1.5 })));
  }
  curves.push(dots([sizes[size]], [study.likelihood[size]], ORANGE, { size: 11 }));
  draw("sampling", shapes, [`estimate of ${slider.name}`, { range: study.range }], ["density", {}], { bargap: 0 });
  draw("variance", curves, ["n", { type: "log", tickvals: sizes }], ["variance", { type: "log", tickformat: "~g", dtick: "D2", minorloglabels: "complete" }]);
}
