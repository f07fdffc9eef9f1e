// Reads the sliders, looks their position up in the scene, and has the panels follow.
"use strict";

const element = (id) => document.getElementById(id);

// Enough digits to tell a slider's stops apart, and to place the estimate between two of them.
function sliderText(number, { values }) {
  const step = (values.at(-1) - values[0]) / values.length, digits = Math.ceil(Math.log10(Math.abs(number) / step)) + 3;
  return String(Number(number.toPrecision(Math.min(Math.max(digits || 6, 6), 17))));
}

function unpack(_, value) {
  if (!value || !value.bytes) return value;
  const bytes = Uint8Array.from(atob(value.bytes), (character) => character.charCodeAt(0));
  return value.kind === "f8" ? new Float64Array(bytes.buffer) : new Float32Array(bytes.buffer);
}

const scenes = JSON.parse(element("scenes").textContent, unpack);
let scene, inputs;

const cellOf = (position) => position.reduce((cell, index, which) => cell * scene.sliders[which].values.length + index, 0);

function currentView() {
  const position = inputs.map((input) => input.valueAsNumber), along = element("along").selectedIndex;
  const slider = scene.sliders[along], cell = cellOf(position);
  const cells = slider.values.map((_, index) => cellOf(position.map((held, which) => (which === along ? index : held))));
  return {
    scene, along, slider, cell, cells,
    home: cellOf(scene.estimate || scene.start),
    x: cells.map((at) => valuesAt(scene, at)[along]),
    value: valuesAt(scene, cell)[along],
    score: scene.score[cell * inputs.length + along],
  };
}

function showValue(input, text) {
  input.setAttribute("aria-valuetext", text);
  input.nextElementSibling.textContent = text;
}

function showReadings(view) {
  const loglik = scene.loglik[view.cell], relative = scene.relative[view.cell];
  valuesAt(scene, view.cell).forEach((value, which) => showValue(inputs[which], sliderText(value, scene.sliders[which])));
  element("relative-value").textContent = loglik > -Infinity && relative < 1e-4 ? "<0.0001" : relative.toFixed(4);
  element("loglik-value").textContent = Number.isNaN(loglik) ? "\u2212\u221e" : loglik > -1e9 ? loglik.toFixed(3) : loglik.toExponential(3);
  element("score-value").textContent = Number.isNaN(view.score) ? "none" : view.score.toPrecision(4);
}

function follow() {
  const view = currentView();
  showReadings(view);
  for (const panel of [drawDensity, drawEach, drawRelative, drawLoglik, drawVotes]) panel(view);
  if (inputs.length === 2) drawSurface(view);
}

function followSize() {
  if (scene.sampling.absent) return;
  showValue(element("size"), String(scene.sampling.sizes[element("size").valueAsNumber]));
  drawSampling(currentView(), element("size").valueAsNumber);
}

function makeSlider({ name, values }, which) {
  const label = Object.assign(document.createElement("label"), { className: "slider" });
  const input = Object.assign(document.createElement("input"), { type: "range", autocomplete: "off", min: 0, max: values.length - 1 });
  input.value = scene.start[which];
  input.setAttribute("aria-label", name);
  input.addEventListener("input", () => {
    const changed = element("along").selectedIndex !== which;
    element("along").selectedIndex = which;
    follow();
    if (changed) followSize();
  });
  label.append(name, input, document.createElement("output"));
  element("sliders").append(label);
  return input;
}

function describe() {
  const sentences = (...parts) => parts.filter(Boolean).join(" ");
  const notes = {
    story: scene.story,
    model: sentences(...scene.notes),
    "density-note": sentences(scene.rows.some((row) => !row.censored) && "Each stem's height is that observation's likelihood.",
      scene.curves > 1 && `Every row has its own curve, and ${scene.curves} are drawn.`,
      scene.areas.length && "Open circles are censored: their likelihood is the shaded area.",
      marksAt(currentView()).some((mark) => mark.count !== 1) && "\u00d7 counts the drawn rows that coincide."),
    "votes-note": sentences("A vote is the slope of one observation's log-likelihood. Up asks for a larger value.",
      scene.undrawn && `"Rest" is the other ${scene.undrawn.toLocaleString("en")} rows together.`),
    "relative-note": `The likelihood of all the data, as a share of ${scene.unbounded ? "the highest value drawn" : "its maximum"}.`,
    "loglik-note": sentences("The tangent's slope is the total score.",
      scene.parabola ? "The parabola has the curvature at the maximum." : "There is no smooth peak, so there is no parabola."),
    "surface-note": scene.unbounded ? "Contours of log-likelihood. It rises without end towards the bottom edge." : "Contours of relative likelihood.",
    "sampling-note": scene.sampling.absent || scene.sampling.note,
    "variance-note": scene.sampling.variance_note || "",
  };
  for (const [id, text] of Object.entries(notes)) element(id).textContent = text;
}

// The address names the example, so that Back and a reload find the page as the menu says.
function showScene() {
  scene = scenes[Number(location.hash.slice(1)) - 1] || scenes[0];
  element("example").selectedIndex = scenes.indexOf(scene);
  document.querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
  element("sliders").replaceChildren();
  inputs = scene.sliders.map(makeSlider);
  element("along").replaceChildren(...scene.sliders.map(({ name }) => new Option(name)));
  for (const id of ["along-choice", "surface-panel"]) element(id).hidden = inputs.length < 2;
  for (const id of ["size-choice", "sampling", "variance-panel"]) element(id).hidden = Boolean(scene.sampling.absent);
  element("to-maximum").hidden = !scene.estimate;
  Object.assign(element("size"), { max: (scene.sampling.sizes || [0]).length - 1, value: 0 });
  describe();
  follow();
  followSize();
}

element("choice").hidden = scenes.length < 2;
element("example").append(...scenes.map(({ title }) => new Option(title)));
element("example").addEventListener("change", ({ target }) => { location.hash = target.selectedIndex + 1; });
window.addEventListener("hashchange", showScene);
element("along").addEventListener("change", () => { follow(); followSize(); });
element("size").addEventListener("input", followSize);
element("to-maximum").addEventListener("click", () => {
  inputs.forEach((input, which) => { input.value = scene.estimate[which]; });
  follow();
});
showScene();
