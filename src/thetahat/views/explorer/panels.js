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

function draw(id, traces, [xTitle, xaxis], [yTitle, yaxis]) {
  // 299792.458 reads better in full than with an exponent, and 1e-9 does not.
  const axis = (key, title, more) => {
    const size = highest((more.range || traces.flatMap((trace) => trace[key] || []).flat()).map(Math.abs));
    return {
      title: { text: plain(title), standoff: 6 }, fixedrange: true, automargin: true, gridcolor: "#eef1f4", zerolinecolor: "#c5ccd4",
      exponentformat: size > 1e-3 && size < 1e7 && more.type !== "log" ? "none" : "e", ...more,
    };
  };
  const layout = {
    margin: { l: 54, r: 8, t: 8, b: 40 }, font: { family: "system-ui, sans-serif", size: 12, color: INK },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemwidth: 30, font: { size: 11 } },
    dragmode: false, // or else Plotly takes the swipes that should scroll the page
    barmode: "overlay", xaxis: axis("x", xTitle, xaxis), yaxis: axis("y", yTitle, yaxis),
  };
  const data = traces.map((trace) => ({ showlegend: false, hoverinfo: "x+y", ...trace }));
  Plotly.react(id, data, layout, { displayModeBar: false, responsive: true });
}

// A view is the scene at one position of the sliders: `cell` is its place in the arrays, and `cells` are the places
// reached by moving the slider `along`, at which its parameter is `x`.
const part = (array, index, size) => Array.from(array.subarray(index * size, (index + 1) * size));
const valuesAt = (scene, cell) => part(scene.values, cell, scene.sliders.length);
const heightsAt = ({ scene }, cell) => part(scene.heights, cell, scene.rows.length);
const alongAxis = ({ slider, x }) => [slider.name, { range: [x[0], x.at(-1)] }];

// One mark for each set of rows that would hide one another. A censored row's lies on the axis.
function marksAt(view) {
  const marks = new Map(), heights = heightsAt(view, view.cell), home = heightsAt(view, view.home);
  view.scene.rows.forEach(({ y, censored, weight }, row) => {
    const key = `${y} ${censored ? "" : home[row]}`;
    if (!marks.has(key)) marks.set(key, { y, censored, height: censored ? 0 : heights[row], count: 0 });
    marks.get(key).count += weight;
  });
  return [...marks.values()];
}

function drawDensity(view) {
  const { scene, cell } = view, marks = marksAt(view);
  const curvesAt = (at) => Array.from({ length: scene.curves }, (_, curve) => part(scene.density, at * scene.curves + curve, scene.x.length));
  const filled = (x, y, fillcolor) => (scene.discrete
    ? { type: "bar", x, y, marker: { color: fillcolor } } : { x, y, mode: "none", fill: "tozeroy", fillcolor });
  const curves = curvesAt(cell);
  const shapes = curves.map((curve) => (scene.discrete ? filled(scene.x, curve, "rgba(217, 98, 15, 0.35)") : line(scene.x, curve, ORANGE)));
  const shade = `rgba(31, 111, 178, ${0.3 / scene.areas.length ** 0.6})`;
  const areas = scene.areas.map(([curve, ...ends]) => filled(scene.x.slice(...ends), curves[curve].slice(...ends), shade));
  const y = marks.map((mark) => mark.y), heights = marks.map((mark) => mark.height);
  const counted = {
    ...dots(y, heights, BLUE, { symbol: marks.map((mark) => (mark.censored ? "circle-open" : "circle")) }),
    mode: "markers+text", cliponaxis: false, textfont: { size: 11 },
    text: marks.map(({ count }) => (count === 1 ? "" : `\u00d7${Number(count.toPrecision(6))}`)),
    textposition: marks.map((mark) => (mark.censored ? "top right" : "top center")),
  };
  const ticks = scene.levels ? { ticklabeloverflow: "allow", tickvals: scene.x, ticktext: scene.x.map((code) => plain(scene.levels[code])) }
    : scene.discrete && scene.x.length < 12 ? { dtick: 1 } : {};
  const top = Math.max(1.3 * highest(curvesAt(view.home).flat()), 1.05 * highest([...curves.flat(), ...heights]));
  draw("density", [...shapes, stems(y, heights, BLUE, 1.5), counted, ...areas],
    [scene.response, ticks], [scene.discrete ? "probability" : "density", { range: fromZero(top) }]);
}

// The likelihood of a censored row is a probability, which may dwarf the densities, so the scale is then logarithmic.
function drawEach(view) {
  const { scene, cells, cell, value } = view, table = cells.map((at) => heightsAt(view, at));
  const x = scene.rows.flatMap(() => [...view.x, null]);
  const y = scene.rows.flatMap((_, row) => [...table.map((heights) => heights[row]), null]);
  draw("each",
    [{ ...line(x, y, BLUE, { width: 1.3 }), opacity: 0.75 }, dots(scene.rows.map(() => value), heightsAt(view, cell), ORANGE, { size: 7 })],
    alongAxis(view), ["likelihood", scene.areas.length ? { type: "log", dtick: 1 } : { rangemode: "tozero" }]);
}

function drawRelative(view) {
  const { scene, x, cells, cell, value } = view;
  draw("relative",
    [{ ...line(x, cells.map((at) => scene.relative[at]), BLUE), fill: "tozeroy", fillcolor: "rgba(31, 111, 178, 0.08)" },
      stems([value], [scene.relative[cell]], ORANGE, 1.5), dots([value], [scene.relative[cell]], ORANGE)],
    alongAxis(view), ["relative likelihood", { range: fromZero(1) }]);
}

function drawLoglik(view) {
  const { scene, x, cells, cell, value, score } = view, height = scene.loglik[cell];
  const half = (x.at(-1) - x[0]) / 6;
  const traces = [
    line(x, cells.map((at) => scene.loglik[at]), BLUE),
    named("tangent", line([value - half, value + half], [height - half * score, height + half * score], ORANGE)),
    dots([value], [height], ORANGE),
  ];
  if (scene.parabola) {
    const parabola = line(x, cells.map((at) => scene.parabola[at]), INK, { dash: "dot", width: 1.5 });
    traces.splice(1, 0, named("information parabola", parabola));
  }
  const depth = Math.max(LOGLIK_DEPTH, 1.15 * (scene.top - height) || 0);
  draw("loglik", traces, alongAxis(view), ["log-likelihood", { range: [scene.top - depth, scene.top + depth / 8] }]);
}

function drawVotes({ scene, cell, along, slider, score }) {
  const { rows } = scene, places = [...rows.keys()], width = Math.ceil(rows.length / 6);
  const votes = places.map((row) => scene.votes[(cell * rows.length + row) * scene.sliders.length + along]);
  const totals = { ...(scene.undrawn && { rest: votes.reduce((rest, vote) => rest - vote, score) }), sum: score };
  const names = Object.keys(totals), after = names.map((_, index) => rows.length + (1.4 * index + 1) * width - 0.5);
  const labels = rows.map((row) => plain(row.label)), lie = labels.join("").length <= 15;
  const ticks = places.filter((row) => row % Math.ceil(rows.length / 8) === 0);
  const colour = (vote) => (vote > 0 ? BLUE : GREY);
  const hovertext = rows.map(({ censored, weight }, row) => labels[row] + (censored ? ` (${censored})` : "") + (weight === 1 ? "" : ` \u00d7${weight}`));
  draw("votes",
    [{ type: "bar", x: places, y: votes, hovertext, hoverinfo: "text+y", marker: { color: votes.map(colour) } },
      { type: "bar", x: after, y: Object.values(totals), width: 0.8 * width, hoverinfo: "y",
        marker: { color: names.map((name) => (name === "sum" ? ORANGE : colour(totals[name]))) } }],
    [scene.response, {
      zeroline: false, tickangle: lie ? 0 : -60, tickfont: { size: lie ? 12 : 10 }, range: [-0.7, after.at(-1) + 0.8 * width],
      tickvals: [...ticks, ...after], ticktext: [...ticks.map((row) => labels[row]), ...names],
    }],
    [`score for ${slider.name}`, {}]);
}

function drawSurface({ scene, cell, home }) {
  const [first, second] = scene.sliders, at = (place) => valuesAt(scene, place).map((value) => [value]);
  const table = (entry) => second.values.map((_, j) => first.values.map((_, i) => entry(i * second.values.length + j)));
  // With no maximum, a share of the highest value would show only the last row of the grid.
  const [heights, low, high] = scene.unbounded ? [scene.loglik, scene.top - 5, scene.top] : [scene.relative, 0, 1];
  const size = (high - low) / 8, contours = {
    z: table((place) => Math.max(heights[place] || low, low - 1)), showscale: false, zmin: low, zmax: high,
    colorscale: [[0, "#ffffff"], [0.15, "#dcebf7"], [1, BLUE]], contours: { start: low + size / 2, end: high, size },
    line: { color: "#8fb4d4", width: 0.6 },
  };
  const traces = scene.ridge ? ridge(scene, table, contours)
    : [{ type: "contour", x: first.values, y: second.values, hoverinfo: "x+y+z", ...contours }];
  if (scene.estimate) traces.push(named("maximum", dots(...at(home), INK, { symbol: "x" })));
  traces.push(named("candidate", dots(...at(cell), ORANGE, { size: 11, line: { color: "#fff", width: 1.5 } })));
  // A bent grid may run far beyond the ridge's last contour.
  const frame = (which) => {
    const kept = table((place) => (!scene.ridge || heights[place] > size / 20 ? at(place)[which] : [])).flat(2);
    kept.push(...at(cell)[which]);
    return { range: [Math.min(...kept), Math.max(...kept)] };
  };
  draw("surface", traces, [first.name, frame(0)], [second.name, frame(1)]);
}

// Plotly's carpet is a grid that may be sheared or bent. The crest shows even where the contours are thinner than a pixel.
function ridge(scene, table, contours) {
  const [x, y] = [0, 1].map((which) => table((place) => valuesAt(scene, place)[which]));
  const [a, b] = scene.sliders.map(({ values }) => [...values.keys()]), { z } = contours;
  const bare = { showgrid: false, showticklabels: "none", startline: false, endline: false, smoothing: 0 };
  const crest = (values) => values.map((across, j) => (highest(z[j]) > contours.contours.start ? across[scene.estimate[0]] : null));
  return [
    { type: "carpet", a, b, x, y, aaxis: bare, baxis: bare }, { type: "contourcarpet", a, b, ...contours },
    named("ridge", line(crest(x), crest(y), BLUE, { width: 2.5 })),
  ];
}

// A histogram has one more edge than it has heights.
const steps = ({ x, y }, color, width) => line([x[0], ...x], [0, ...y, 0], color, { shape: "hv", width });

function drawSampling({ scene, along, slider }, size) {
  const { sizes } = scene.sampling, study = scene.sampling.parameters[along], sample = study.samples[size];
  const shapes = [named("MLE", { ...steps(sample.likelihood, BLUE, 1), fill: "tozeroy", fillcolor: "rgba(31, 111, 178, 0.5)" })];
  const curves = [named("MLE", { ...line(sizes, study.likelihood, BLUE), mode: "lines+markers" })];
  if (study.moments) {
    shapes.push(named("moments", steps(sample.moments, GREEN, 1.5)));
    curves.push(named("moments", line(sizes, study.moments, GREEN, { width: 1.5 })));
  }
  if (study.bound) {
    shapes.push(named("bound", line(sample.bound.x, sample.bound.y, INK, { dash: "dot", width: 1.5 })));
    curves.push(named("bound", line(sizes, study.bound, INK, { dash: "dot", width: 1.5 })));
  }
  curves.push(dots([sizes[size]], [study.likelihood[size]], ORANGE, { size: 11 }));
  const room = (study.range[1] - study.range[0]) / 30, range = [study.range[0] - room, study.range[1] + room];
  shapes.push({ ...dots([study.truth], [0], ORANGE, { symbol: "triangle-up" }), cliponaxis: false });
  draw("sampling", shapes, [`estimate of ${slider.name}`, { range }], ["density", { rangemode: "tozero" }]);
  draw("variance", curves, ["n", { type: "log", tickvals: sizes }], ["variance", { type: "log", tickformat: "~g", dtick: "D2", minorloglabels: "complete" }]);
}
