// Python has worked out every setting of the controls. This only looks one up.
const all = (selector) => [...document.querySelectorAll(selector)];
const states = JSON.parse(document.getElementById("states").textContent);
const controls = all("[data-control]");

function show() {
  const state = states[controls.map((c) => (c.type === "checkbox" ? +c.checked : c.value)).join()];
  for (const element of all("[data-text]")) element.textContent = state[element.dataset.text];
  for (const element of all("[data-style]")) element.style.cssText = state[element.dataset.style];
  for (const slider of all("[type=range]")) slider.ariaValueText = state[slider.id];
  for (const button of all("[data-stop]")) button.ariaPressed = button.dataset.stop === controls[0].value;
}

for (const control of controls) control.addEventListener("input", show);
for (const button of all("[data-stop]")) {
  button.addEventListener("click", () => {
    controls[0].value = button.dataset.stop;
    show();
  });
}
show();
