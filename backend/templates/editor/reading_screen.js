// Attaches the player, the lesion list and the keys to the annotation that the editor displays.

// A key that is pressed twice must not confirm the next frame unseen.
const MIN_VIEW_DURATION_MS = 400;
const MESSAGE_DURATION_MS = 6000;
const POPUP_SELECTOR = "[role=dialog], [role=listbox], .lsf-modal-ls";

class ReadingScreen {
  #message = createElement("div", { className: "reading-message", role: "status", hidden: true });
  #messageTimer = null;
  #shownAtMs = performance.now();

  constructor(store, root) {
    const annotation = store.annotationStore.selected;
    Object.assign(this, { store, root, annotation, image: annotation.names.get("image") });
    this.taskId = store.task.id;
    this.data = store.task.dataObj;
    this.task = root.className.match(/task-(\S+)/)[1];
    this.isCt = this.task.startsWith("ct-") || Boolean(this.data.cine);
    this.player = new CinePlayer(this);
    this.tools = new DrawingTools(this);
    this.lesionList = new LesionList(this);
    this.actions = this.#listActions();
    const buttons = this.actions.map(({ label, key, run }) => createButton(label, key, run));
    const actionBar = createElement("div", { className: "reading-actions" }, ...buttons);
    const runList = this.isCt ? createElement("div") : createRunList(this);
    root.querySelector(".picture").append(this.player.element, this.#message);
    const { rows, figure } = this.lesionList;
    const controls = root.querySelector(".controls");
    controls.before(actionBar);
    controls.after(figure);
    // A lesion's controls appear when it is selected, and must not move the rows.
    controls.insertAdjacentElement(this.task === "stenosis" ? "beforebegin" : "afterend", rows);
    root.querySelector(".beside").append(runList);
    this.elements = [this.player.element, this.#message, actionBar, rows, figure, runList];
    if (this.tools.hasBrush) this.tools.startDrawing(this.tools.labels[0]);
  }

  #listActions() {
    const accept = { label: "Confirm", key: "Enter", run: () => this.submit() };
    if (this.task === "lesion") {
      return [accept, { label: "No lesion", key: "N", run: () => this.#submitNoLesion() }];
    }
    if (this.task !== "stenosis") return [accept];
    return [
      accept,
      { label: "No stenosis", key: "N", run: () => this.#submitNoStenosis() },
      { label: "Click", key: "C", run: () => this.tools.selectSmartTool("click") },
      { label: "Box", key: "B", run: () => this.tools.selectSmartTool("box") },
      { label: "Draw", key: "1", run: () => this.tools.startDrawing(this.tools.labels[0]) },
    ];
  }

  update(nowMs) {
    this.player.update(nowMs);
    this.root.querySelector(".beside").classList.toggle("is-previewing", this.player.isPreviewing);
    this.tools.update();
    this.lesionList.update(nowMs);
  }

  detach() {
    const overlays = this.root.querySelectorAll(".cine-preview, .region-captions");
    for (const element of [...this.elements, ...overlays]) element.remove();
  }

  listFinishedRegions() {
    const isOpenPolygon = (region) => region.type === "polygonregion" && region.isDrawing;
    return this.annotation.regions.filter((region) => !region.classification && !isOpenPolygon(region));
  }

  selectRegion(region) {
    this.annotation.selectArea(region);
    this.player.followEditor();
  }

  showMessage(text) {
    Object.assign(this.#message, { textContent: text, hidden: false });
    clearTimeout(this.#messageTimer);
    this.#messageTimer = setTimeout(() => (this.#message.hidden = true), MESSAGE_DURATION_MS);
  }

  /** Press the editor's Submit or Update. */
  submit() {
    if (!this.#canSubmit()) return;
    if (this.annotation.regions.some((region) => region.dynamic)) {
      this.showMessage("A click or box has no outline yet. Wait for it, or delete it.");
      return;
    }
    const selector = "[data-testid=bottombar-submit-button], [data-testid=bottombar-update-button]";
    document.querySelector(selector)?.click();
  }

  #canSubmit() {
    if (!this.player.showsMarkableFrame) {
      this.player.returnToTaskFrame();
      this.showMessage("That image was for viewing only. This is the one that you confirm.");
      return false;
    }
    const isSeen = performance.now() - this.#shownAtMs > MIN_VIEW_DURATION_MS;
    const { isDrawing } = this.annotation;
    return isSeen && this.image.imageIsLoaded && !isDrawing && !this.annotation.isReadOnly();
  }

  #submitNoStenosis() {
    if (!this.#canSubmit()) return;
    const regions = this.listFinishedRegions();
    const hasOwnWork = regions.some((region) => region.origin !== "prediction");
    this.annotation.unselectAll();
    for (const region of regions) region.deleteRegion();
    if (hasOwnWork) this.showMessage("Your outlines were removed. Enter confirms; Ctrl+Z undoes.");
    else requestAnimationFrame(() => this.submit());
  }

  #submitNoLesion() {
    if (!this.#canSubmit()) return;
    const choice = this.annotation.names.get("lesion").findLabel("no lesion");
    if (!choice.sel) choice.toggleSelected();
    requestAnimationFrame(() => this.submit());
  }

  /** Return the function that `key` runs, or undefined to leave the key to the editor. */
  findKeyHandler(key) {
    const { player, tools } = this;
    const label = tools.labels.find((label) => label.hotkey === key);
    // In the segments task, a label's key renames the selected segment.
    if (label && this.task !== "segments") return () => tools.startDrawing(label);
    // The editor would mark the frame that it holds, which the preview hides.
    if (key === "x" && player.isPreviewing) return () => {};
    const handlers = {
      arrowleft: () => player.stepBy(-1),
      arrowright: () => player.stepBy(1),
      " ": () => player.togglePlayback(),
      home: () => player.returnToTaskFrame(),
      ...Object.fromEntries(this.actions.map((action) => [action.key.toLowerCase(), action.run])),
    };
    return handlers[key] ?? (this.task === "stenosis" ? this.#findLesionKeyHandler(key) : undefined);
  }

  /** The editor also gives each option of a drop-down a key, which nothing shows; those do nothing. */
  #findLesionKeyHandler(key) {
    const choice = [...this.annotation.names.values()]
      .flatMap((tag) => (tag.type === "choices" && tag.perregion ? tag.tiedChildren : []))
      .find((choice) => choice.hotkey === key);
    if (key === "p") {
      const input = this.root.querySelector("input[name=reader_percent]");
      return () => this.#selectSoleLesion() && setTimeout(() => input.select());
    }
    if (!choice) return undefined;
    return () => !choice.isSelect && this.#selectSoleLesion() && choice.toggleSelected();
  }

  /** Return whether a lesion is selected, after selecting it if it is the only one. */
  #selectSoleLesion() {
    const regions = this.listFinishedRegions();
    if (regions.length === 1) this.selectRegion(regions[0]);
    const hasSelection = regions.some((region) => region.selected);
    if (!hasSelection) this.showMessage("Select a lesion first.");
    return hasSelection;
  }
}

let activeScreen = null;

/** The editor has no events for scripts, so its state is compared on each animation frame. */
function updateScreen(nowMs) {
  requestAnimationFrame(updateScreen);
  const store = window.Htx;
  const root = document.querySelector(".reading-screen");
  const isOpen = root && store?.task?.dataObj?.frame_numbers && !store.annotationStore.viewingAll;
  const annotation = isOpen ? store.annotationStore.selected : null;
  if (activeScreen && (activeScreen.annotation !== annotation || activeScreen.root !== root)) {
    activeScreen.detach();
    activeScreen = null;
  }
  if (!activeScreen && !store?.isLoading && annotation?.names.get("image").imageIsLoaded) {
    activeScreen = new ReadingScreen(store, root);
  }
  activeScreen?.update(nowMs);
}

function stopEvent(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

function handleKey(event) {
  if (!activeScreen || document.querySelector(POPUP_SELECTOR)) return;
  if (event.target.matches("input:not([type=checkbox], [type=radio], [type=range]), textarea")) {
    if (event.key === "Enter" && event.target.name === "reader_percent") {
      stopEvent(event);
      event.target.blur();
    }
    return;
  }
  const isArrow = event.key === "ArrowLeft" || event.key === "ArrowRight";
  // Ctrl and an arrow would otherwise page through the image list, which wraps around the cine.
  if (event.altKey || event.shiftKey || ((event.ctrlKey || event.metaKey) && !isArrow)) return;
  const handler = activeScreen.findKeyHandler(event.key.toLowerCase());
  if (!handler) return;
  stopEvent(event);
  if (isArrow || !event.repeat) handler();
}

/** The editor reads an emptied number field as 0, which would be a normal lumen. */
function handleInput(event) {
  if (event.target.name !== "reader_percent" || event.target.value !== "") return;
  event.stopImmediatePropagation();
  const control = window.Htx.annotationStore.selected.names.get("reader_percent");
  if (control.result) control.setNumber(null);
}

function handleClick(event) {
  const button = activeScreen && event.target.closest(".reading-screen .lsf-label");
  if (!button || activeScreen.task === "segments") return;
  stopEvent(event);
  const buttons = [...activeScreen.root.querySelectorAll(".lsf-label")];
  activeScreen.tools.startDrawing(activeScreen.tools.labels[buttons.indexOf(button)]);
}

function handlePointerDown(event) {
  if (event.target.closest(".konvajs-content")) activeScreen?.tools.preparePrompt(event);
}

function handleWheel(event) {
  if (!activeScreen || event.ctrlKey || event.metaKey || activeScreen.image.zoomScale > 1) return;
  if (activeScreen.player.element.hidden || !event.target.closest(".picture")) return;
  stopEvent(event);
  activeScreen.player.stepBy(Math.sign(event.deltaY));
}

addEventListener("keydown", handleKey, { capture: true });
addEventListener("input", handleInput, { capture: true });
addEventListener("click", handleClick, { capture: true });
addEventListener("pointerdown", handlePointerDown, { capture: true });
addEventListener("wheel", handleWheel, { capture: true, passive: false });
requestAnimationFrame(updateScreen);
