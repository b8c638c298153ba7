/** FramePack's parts of the panel: the player on both samplers, and what the nodes before them did. */
import { app } from "../../scripts/app.js";
import { addStylesheet, element } from "./element.js";
import { LATENT_SECONDS, Player } from "./framepack_player.js";
import { isWired, widgetOf } from "./graph.js";
import { extendPanel } from "./panel.js";

/** Null if a wire gives the value. */
const valueOf = (node, name) => (isWired(node, name) ? null : widgetOf(node, name)?.value);

/** What queueing would make now. It rounds as the sampler does. */
function plannedLength(node) {
  const [asked, window] = [valueOf(node, "seconds"), valueOf(node, "window")];
  if (!asked || !window) return "";
  const sections = Math.max(1, Math.round(+(asked / (window * LATENT_SECONDS)).toFixed(6)));
  const limit = isWired(node, "source_video") && valueOf(node, "denoise") !== 1 ? "up to " : "";
  const length = `${limit}${+(sections * window * LATENT_SECONDS).toFixed(1)} s`;
  const parts = `in ${sections} section${sections === 1 ? "" : "s"}`;
  return isWired(node, "previous_video") ? `Adds ${length} to the video, ${parts}.` : `Makes ${length} ${parts}.`;
}

function player(node) {
  const part = new Player();
  function draw(workflow) {
    const runs = workflow.runsOf(node);
    part.draw(runs.find(({ status }) => status === "running") ?? runs.at(-1), plannedLength(node));
  }
  return { root: part.root, height: 120, draw };
}

function caption(node) {
  const root = element("div", "framepack-panel");
  const onExecuted = node.onExecuted;
  node.onExecuted = function (output) {
    root.textContent = `Last run: ${output?.text?.[0] ?? ""}`;
    return onExecuted?.call(this, output);
  };
  return { root, height: 16, draw() {} };
}

/** Of its two ways to say when a prompt starts, only one is in use. */
function sectionPromptCaption(node) {
  function draw() {
    const [section, unused] = [widgetOf(node, "from_section"), valueOf(node, "from_seconds") > 0];
    if (Boolean(section.disabled) === unused) return;
    section.disabled = unused;
    node.setDirtyCanvas(true);
  }
  return { ...caption(node), draw };
}

extendPanel("ARCacheFramePackSampler", player);
extendPanel("ARCacheFramePackOneFrame", player);
extendPanel("ARCacheFramePackSectionPrompt", sectionPromptCaption);
extendPanel("ARCacheFramePackEncodeVideo", caption);
extendPanel("ARCacheFramePackFitImage", caption);

app.registerExtension({ name: "oricache.framepack", init: () => addStylesheet("framepack.css") });
