// Reads the sliders, looks their position up in the scene, and has the panels follow.
"use strict";

const element = (id) => document.getElementById(id);
const short = (number) => String(Number(number.toPrecision(6)));

function decimals(number, places) {
  if (Number.isNaN(number)) return "none";
  return Math.abs(number) >= 1e9 ? number.toExponential(3) : number.toFixed(places).replace(/^-(?=[0.]+$)/, "");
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
  return {
    scene, position, along, slider, cell,
    home: cellOf(scene.estimate || scene.start),
    cells: slider.values.map((_, index) => cellOf(position.map((held, which) => (which === along ? index : held)))),
    value: slider.values[position[along]],
    score: scene.score[cell * inputs.length + along],
  };
}

function showValue(input, text) {
  input.setAttribute("aria-valuetext", text);
  input.nextElementSibling.textContent = text;
}

function follow() {
  const view = currentView(), loglik = scene.loglik[view.cell];
  inputs.forEach((input, which) => showValue(input, short(scene.sliders[which].values[view.position[which]])));
  element("relative-value").textContent = decimals(scene.relative[view.cell], 4);
  element("loglik-value").textContent = Number.isNaN(loglik) ? "\u2212\u221e" : decimals(loglik, 3);
  element("score-value").textContent = decimals(view.score, 3);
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
  const input = Object.assign(document.createElement("input"), { type: "range", min: 0, max: values.length - 1 });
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
  const held = scene.held.map(([name, value]) => `${name} = ${short(value)}`).join(", ");
  const rows = `${scene.rows.toLocaleString("en")} ${scene.rows === 1 ? "row" : "rows"}`;
  const sentences = (...parts) => parts.filter(Boolean).join(" ");
  const notes = {
    story: scene.story || "",
    model: sentences(`${scene.model} on ${scene.response}, ${rows}.`, held && `Held at their estimates: ${held}.`,
      scene.y.length < scene.rows && `${scene.y.length} rows are drawn one by one; the totals use them all.`),
    "density-note": sentences("Each stem's height is that observation's likelihood.",
      scene.curves > 1 && `Every row has its own curve, and ${scene.curves} are drawn.`,
      scene.exact.includes(false) && "Open circles are censored: their likelihood is an area."),
    "relative-note": `The likelihood of all the data, as a share of ${scene.estimate ? "its maximum" : "the highest value drawn"}.`,
    "loglik-note": sentences("The tangent's slope is the total score.",
      scene.parabola ? "The parabola has the curvature at the maximum." : "There is no smooth peak, so there is no parabola."),
    "surface-note": scene.estimate ? "Contours of relative likelihood." : "Contours of log-likelihood. It rises without end towards the bottom edge.",
    "sampling-note": scene.sampling.absent || scene.sampling.note,
    "variance-note": scene.sampling.variance_note || "",
  };
  for (const [id, text] of Object.entries(notes)) element(id).textContent = text;
}

function showScene(index) {
  scene = scenes[index];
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
element("example").addEventListener("change", ({ target }) => showScene(target.selectedIndex));
element("along").addEventListener("change", () => { follow(); followSize(); });
element("size").addEventListener("input", followSize);
element("to-maximum").addEventListener("click", () => {
  inputs.forEach((input, which) => { input.value = scene.estimate[which]; });
  follow();
});
showScene(0);
