// The controls that narrow a search or a trajectory.

import { about } from "./api.js";
import { h } from "./dom.js";

const INPUTS = { turn: "Turn", extension: "Extension", tool_call: "Call id" };

const input = ([name, label]) => h("input", { name, placeholder: label, "aria-label": label, autocomplete: "off" });

const select = ([name, options]) =>
  h("select", { name, "aria-label": name }, new Option(`All ${name}s`, ""), options.map((each) => new Option(each)));

/** Controls for the filters, led by the text input `first`. `apply` is given all their values on any change. */
export function filterForm(first, apply) {
  const controls = [input(first), ...Object.entries(about.choices).map(select), ...Object.entries(INPUTS).map(input)];
  controls[0].setAttribute("aria-keyshortcuts", "f");
  const onchange = () => apply(Object.fromEntries(controls.map(({ name, value }) => [name, value.trim()])));

  function show(values) {
    for (const control of controls) {
      const value = values[control.name] ?? "";
      // An address can name a whole type, where the list has only families.
      if (control.options && ![...control.options].some((each) => each.value === value)) control.add(new Option(value));
      control.value = value;
    }
  }

  return { node: h("div.filters", { onchange }, controls), show };
}
