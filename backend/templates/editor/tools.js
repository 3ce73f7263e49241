// Selects drawing tools, and keeps a lesion's controls consistent.

const SMART_TOOL_NAMES = { click: "KeyPointTool-dynamic", box: "RectangleTool-dynamic" };

class DrawingTools {
  #knownRegions;
  #promptCount = 0;
  #previousPercent = null;

  constructor(screen) {
    this.screen = screen;
    this.#knownRegions = new WeakSet(screen.listFinishedRegions());
    this.labels = [...screen.annotation.names.values()].flatMap((tag) =>
      tag.type.endsWith("labels") ? tag.tiedChildren : [],
    );
    this.hasBrush = this.labels[0]?.parent.type === "brushlabels";
    // The editor keeps its tool from task to task, and no outline can be clicked with the box tool.
    const hasBoxTool = this.#manager.findSelectedTool()?.fullName === SMART_TOOL_NAMES.box;
    if (hasBoxTool) this.selectSmartTool("click");
  }

  get #manager() {
    return this.screen.image.getToolsManager();
  }

  /** Draw with `label` from now on. The editor would instead relabel a selected region. */
  startDrawing(label) {
    const { annotation } = this.screen;
    if (annotation.isDrawing || annotation.isReadOnly()) return;
    annotation.unselectAll();
    this.#selectTool((tool) => tool.control?.name === label.parent.name && !tool.dynamic);
    // With a mask selected, the brush extends it and the eraser works on it.
    const mask = this.hasBrush && annotation.regions.find((region) => region.hasLabel(label.value));
    if (mask) annotation.selectArea(mask);
    else if (!label.selected) label.toggleSelected();
  }

  /** Select the tool that asks the model for an outline, by "click" or by "box". */
  selectSmartTool(kind) {
    this.screen.store.setAutoAnnotation(true);
    this.screen.annotation.unselectAll();
    this.#selectTool((tool) => tool.fullName === SMART_TOOL_NAMES[kind]);
  }

  /** Make a press of the pointer with a smart tool start a prompt that is independent of others. */
  preparePrompt({ offsetX, offsetY }) {
    const { annotation, image } = this.screen;
    const tool = this.#manager.findSelectedTool();
    if (!tool?.dynamic) return;
    const stage = image.stageRef;
    const shape = stage.getIntersection({ x: offsetX, y: offsetY });
    const isOnVertex = shape?.name().startsWith("anchor_");
    if (isOnVertex || (shape && tool.fullName !== SMART_TOOL_NAMES.box)) return;
    // A prompt would take the selected region's label, and be sent apart from pending prompts.
    annotation.unselectAll();
    // A box that starts on an adjacent outline would otherwise move that outline.
    stage.listening(false);
    const restore = () => setTimeout(() => stage.listening(true).batchDraw());
    addEventListener("pointerup", restore, { once: true });
  }

  #selectTool(isMatch) {
    const tool = this.#manager.allTools().find(isMatch);
    if (tool && !tool.selected) this.#manager.selectTool(tool, true);
  }

  update() {
    if (this.screen.task !== "stenosis") return;
    this.#handleNewOutlines();
    this.#keepOneSeverity();
  }

  /** Select a new outline for grading, and report a click that brought none. */
  #handleNewOutlines() {
    const { screen } = this;
    const regions = screen.listFinishedRegions();
    const outlines = regions.filter((region) => !region.dynamic && !this.#knownRegions.has(region));
    const promptCount = regions.filter((region) => region.dynamic).length;
    if (outlines.length < this.#promptCount - promptCount) {
      screen.showMessage(
        screen.data.banner
          ? "A click draws nothing on a blind reading. Drag a box (B) or draw an outline (1)."
          : "No narrowing was found at that click. Drag a box (B) or draw an outline (1).",
      );
    }
    this.#promptCount = promptCount;
    for (const outline of outlines) this.#knownRegions.add(outline);
    const newest = outlines.at(-1);
    if (newest && (newest.item_index ?? 0) === screen.image.currentImage) screen.selectRegion(newest);
  }

  /** A lesion has a typed percentage or a grade. The later entry replaces the earlier. */
  #keepOneSeverity() {
    const { names } = this.screen.annotation;
    const [percentControl, gradeControl] = [names.get("reader_percent"), names.get("grade")];
    const percent = percentControl?.result?.mainValue ?? null;
    if (percent !== null && gradeControl?.result) {
      if (percent === this.#previousPercent) {
        percentControl.setNumber(null);
      } else {
        gradeControl.resetSelected();
        gradeControl.updateResult();
      }
    }
    this.#previousPercent = percent;
  }
}
