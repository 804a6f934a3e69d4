"use strict";
// Every view is worked out beforehand, as places in a list of pieces of markup. This only picks one.
const { pieces, fits } = JSON.parse(document.getElementById("views").textContent);
const keys = [...document.querySelectorAll("input[data-key]")];
const step = document.querySelector("input[data-step]");
const slots = [...document.querySelectorAll("[data-slot]")];

function place(slider, value, label) {
  slider.value = value;
  slider.setAttribute("aria-valuetext", label);
  slider.nextElementSibling.textContent = label;
}

// A sweep need not have every combination, so the slider that moved wins and the others follow.
function show(moved) {
  const score = (fit) =>
    keys.reduce((sum, key, at) => sum + (fit.ranks[at] === key.valueAsNumber) * (key === moved ? keys.length : 1), 0);
  const fit = fits.reduce((best, other) => (score(other) > score(best) ? other : best));
  keys.forEach((key, at) => place(key, fit.ranks[at], fit.labels[at]));
  let at = 0;
  if (step) {
    const last = fit.views.length - 1;
    at = step.value === step.max ? last : Math.min(step.valueAsNumber, last);
    step.max = last;
    place(step, at, fit.steps[at]);
  }
  slots.forEach((slot, number) => (slot.innerHTML = pieces[fit.views[at][number]]));
}

for (const slider of document.querySelectorAll("input")) slider.addEventListener("input", () => show(slider));
document.querySelector(".sliders").hidden = false;
show();
