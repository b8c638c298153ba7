/** The dialog that shows what Check found. */
import { button, element, note, write } from "./element.js";
import { nameOf } from "./graph.js";
import { allCaches, presetBar, USUAL_PRESETS } from "./presets.js";
import { wipe } from "./wipe.js";

const OFFER = "This model is unusual: its profile would change which steps are computed.";
const NOTHING = "The workflow saves or previews no picture, video or sound after a sped-up sampler.";

/** `result` is the server's answer. `useProfiles` is null if there is none to offer. */
export function showResult({ times, notes, pairs }, tryPreset, useProfiles) {
  const dialog = element("dialog", "oricache oricache-dialog");
  const closing = (action) => (argument) => {
    dialog.close();
    action?.(argument);
  };
  const [closeness, stage] = [element("div", "oricache-closeness"), element("div", "oricache-stage")];
  const presets = presetBar(USUAL_PRESETS, allCaches, closing(tryPreset));
  presets.draw();

  const chooser = Object.assign(element("select", "oricache-button"), {
    hidden: pairs.length < 2,
    ariaLabel: "Result",
  });
  chooser.append(...pairs.map((pair) => element("option", "", `${nameOf(pair.node)}${pair.name && `, ${pair.name}`}`)));
  function choose() {
    const pair = pairs[chooser.selectedIndex];
    write(closeness, pair?.closeness ?? NOTHING);
    stage.replaceChildren(...(pair ? wipe(pair) : []));
  }
  chooser.addEventListener("change", choose);
  choose();

  const remarks = note("oricache-remarks");
  write(remarks, notes.join(" "));
  const offer = Object.assign(element("div", "oricache-buttons oricache-offer", OFFER), { hidden: !useProfiles });
  offer.append(button("Use the measured profile", closing(useProfiles)));
  dialog.append(
    element("div", "oricache-buttons", element("div", "oricache-times", times), button("Close", closing())),
    closeness,
    remarks,
    element("div", "oricache-buttons", "Try another preset:", presets.root, chooser),
    offer,
    stage,
  );
  dialog.addEventListener("close", () => dialog.remove());
  dialog.addEventListener("keydown", (event) => event.stopPropagation()); // or the editor's shortcuts act behind it
  document.querySelector(".oricache-dialog")?.remove();
  document.body.append(dialog);
  dialog.showModal();
}
