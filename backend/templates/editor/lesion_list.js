// Each region's caption, on the frame and in a list, and the figure behind a lesion's percentage.

const QUERY_DELAY_MS = 120;
const RETRY_DELAY_MS = 5000;
const PENDING_DESCRIPTION = { caption: "…", details: [] };
const PROMPT_DESCRIPTION = { caption: "waiting for its outline", details: [] };
const FAILED_DESCRIPTION = { caption: "no figure: the backend does not answer", details: [] };

/** The caption of one region. A lesion's is removed by any edit, until the backend replies. */
class RegionCaption {
  #snapshot = null;
  #content = null;
  #queryAtMs = null;
  description = PENDING_DESCRIPTION;
  overlay = createElement("div", { className: "region-caption" });
  #title = createElement("b");
  #details = createElement("small");

  constructor(screen, region) {
    Object.assign(this, { screen, region });
    const deleteButton = createButton("Delete", "", () => region.deleteRegion());
    const text = createElement("span", {}, this.#title, this.#details);
    this.row = createElement("div", { className: "lesion-row" }, text, deleteButton);
    this.row.addEventListener("click", () => screen.selectRegion(region));
  }

  update(nowMs, number) {
    const { screen, region } = this;
    if (screen.task === "stenosis") this.#updateDescription(nowMs);
    else this.description = { caption: this.#getLabelName(), details: [] };
    const { caption, details } = this.description;
    const imageIndex = region.item_index ?? 0;
    const hasFrames = screen.image.isMultiItem && screen.data.images.length > 1;
    const frame = hasFrames ? `frame ${screen.data.frame_numbers[imageIndex]}` : "";
    setText(this.#title, number ? `${number}. ${caption}` : caption);
    setText(this.#details, [frame, this.#getReaderNames(), ...details].filter(Boolean).join(" · "));
    setText(this.overlay, this.#title.textContent);
    this.row.classList.toggle("is-selected", region.selected);
    const isDrawn = imageIndex === screen.image.currentImage && !region.hidden;
    const isHidden = !isDrawn || region.type === "brushregion";
    if (!this.overlay.toggleAttribute("hidden", isHidden)) this.#placeOverlay();
  }

  #getLabelName() {
    const [label] = this.region.labeling?.selectedLabels ?? [];
    return label?.html || this.region.labelName || "no label";
  }

  /** Version 0.3.0 stored a measurement in the same text, which may be outdated. */
  #getReaderNames() {
    const [firstPart] = (this.region.meta?.text?.[0] ?? "").split(" · ");
    return firstPart.startsWith("marked by ") ? firstPart : "";
  }

  #updateDescription(nowMs) {
    const { region } = this;
    if (region.dynamic) {
      this.description = PROMPT_DESCRIPTION;
      return;
    }
    // A snapshot keeps its identity until the region changes.
    if (region.toJSON() !== this.#snapshot) {
      this.#snapshot = region.toJSON();
      const content = JSON.stringify(this.#serializeItems().map((item) => item.value));
      if (content !== this.#content) {
        this.#queryAtMs = this.#content ? nowMs + QUERY_DELAY_MS : nowMs;
        this.#content = content;
        this.description = PENDING_DESCRIPTION;
      }
    }
    if (this.#queryAtMs !== null && nowMs >= this.#queryAtMs) this.#fetchDescription();
  }

  #serializeItems() {
    return this.region.results.map((result) => result.serialize()).filter(Boolean);
  }

  async #fetchDescription() {
    const content = this.#content;
    const imageIndex = this.region.item_index ?? 0;
    const query = { kind: "lesion", image_index: imageIndex, items: this.#serializeItems() };
    this.#queryAtMs = null;
    const description = await queryBackend(this.screen.taskId, query).catch(() => FAILED_DESCRIPTION);
    if (content !== this.#content) return;
    this.description = description;
    if (description === FAILED_DESCRIPTION) this.#queryAtMs = performance.now() + RETRY_DELAY_MS;
  }

  /** Put a lesion's caption above it, and a segment's on its outline, within the frame. */
  #placeOverlay() {
    const { region, overlay } = this;
    const { zoomScale, zoomingPositionX, zoomingPositionY, canvasSize } = this.screen.image;
    const { left, right, top, bottom } = region.bboxCoordsCanvas;
    const isLesion = this.screen.task === "stenosis";
    const x = ((left + right) / 2) * zoomScale + zoomingPositionX - overlay.offsetWidth / 2;
    const anchorY = (isLesion ? top : (top + bottom) / 2) * zoomScale + zoomingPositionY;
    const y = anchorY - overlay.offsetHeight - (isLesion ? 6 : 0);
    const clamp = (value, max) => `${Math.round(Math.max(0, Math.min(max, value)))}px`;
    overlay.style.left = clamp(x, canvasSize.width - overlay.offsetWidth);
    overlay.style.top = clamp(y, canvasSize.height - overlay.offsetHeight);
    overlay.style.borderColor = region.getOneColor();
  }
}

class LesionList {
  #captions = new Map();
  #overlays = createElement("div", { className: "region-captions" });
  #figureUrl = null;
  rows = createElement("div", { className: "lesion-rows" });
  figure = createElement("img", { className: "lesion-figure", alt: "Lumen edges and profile" });

  constructor(screen) {
    this.screen = screen;
  }

  update(nowMs) {
    const { screen } = this;
    const regions = screen.listFinishedRegions();
    for (const [region, caption] of this.#captions) {
      if (regions.includes(region)) continue;
      caption.row.remove();
      caption.overlay.remove();
      this.#captions.delete(region);
    }
    for (const region of regions.filter((region) => !this.#captions.has(region))) {
      const caption = new RegionCaption(screen, region);
      this.#captions.set(region, caption);
      this.rows.append(caption.row);
      this.#overlays.append(caption.overlay);
    }
    const captions = [...this.#captions.values()];
    const isNumbered = screen.task === "stenosis" && captions.length > 1;
    captions.forEach((caption, index) => caption.update(nowMs, isNumbered ? index + 1 : null));
    const { containerRef } = screen.image;
    if (this.#overlays.parentNode !== containerRef) containerRef?.append(this.#overlays);
    this.#overlays.toggleAttribute("hidden", screen.player.isPreviewing);
    const selectedCaption = captions.find((caption) => caption.region.selected);
    this.#showFigure(selectedCaption ?? captions.find((caption) => !caption.overlay.hidden));
  }

  #showFigure(caption) {
    const url = caption?.description.figureUrl;
    this.figure.toggleAttribute("hidden", !url);
    if (url && url !== this.#figureUrl) this.figure.src = this.#figureUrl = url;
  }
}
