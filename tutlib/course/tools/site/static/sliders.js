// Shows the frame that each figure's range input selects. The markup comes from sliders.py.
"use strict";

function initializeSlider(figure) {
  const input = figure.querySelector("input[type=range]");
  const valueLabel = figure.querySelector(".slider-value");
  const frames = figure.querySelectorAll(".slider-frame");

  function showSelectedFrame() {
    const selectedFrame = frames[input.valueAsNumber];
    for (const frame of frames) {
      frame.hidden = frame !== selectedFrame;
    }
    valueLabel.textContent = selectedFrame.dataset.label;
    // Without this, a screen reader announces the frame's index.
    input.setAttribute("aria-valuetext", selectedFrame.dataset.description);
  }

  input.addEventListener("input", showSelectedFrame);
  // Going back to the page restores the input's value without an input event.
  window.addEventListener("pageshow", showSelectedFrame);
  input.disabled = false;
  showSelectedFrame();
}

document.addEventListener("DOMContentLoaded", () => {
  document.querySelectorAll(".slider-figure").forEach(initializeSlider);
});
