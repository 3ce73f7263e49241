// Steps through and plays a task's frames at full size, and the patient's other runs.
//
// The editor rebuilds its canvas for each image, which is too slow for motion. Moving frames are
// therefore drawn on a preview that covers it, and the editor follows once they stop.

const DEFAULT_FRAMES_PER_SECOND = 15;
// A browser opens six connections, and one must stay free for the reader's clicks.
const PRELOAD_FRAME_COUNT = 4;
const SETTLE_DELAY_MS = 150;

/** An ordered list of frames, whose images are loaded as they are approached. */
class Run {
  #images = [];

  /** Each of `frames` has a `url` and a `number`, and an `imageIndex` if it can be marked. */
  constructor(frames, framesPerSecond) {
    this.frames = frames.toSorted((first, second) => first.number - second.number);
    this.frameIntervalMs = 1000 / (framesPerSecond || DEFAULT_FRAMES_PER_SECOND);
  }

  /** Return the image at `position`, or null until it has loaded. */
  getImage(position) {
    for (let offset = 0; offset <= PRELOAD_FRAME_COUNT; offset++) {
      const index = (position + offset) % this.frames.length;
      this.#images[index] ??= createElement("img", { src: this.frames[index].url });
    }
    const image = this.#images[position];
    return image.complete && image.naturalWidth ? image : null;
  }
}

class CinePlayer {
  #preview = createElement("canvas", { className: "cine-preview", hidden: true });
  #slider = createElement("input", { type: "range", min: 0, ariaLabel: "Frame" });
  #status = createElement("span", { className: "cine-status" });
  #playButton = createButton("Play", "Space", () => this.togglePlayback());
  #isPlaying = false;
  #movedAtMs = 0;
  #drawnImage = null;

  constructor(screen) {
    const { data, image } = screen;
    this.screen = screen;
    const frames = data.images.map((url, index) => ({
      url,
      number: data.frame_numbers[index],
      imageIndex: image.isMultiItem || index === 0 ? index : null,
    }));
    this.run = this.taskRun = new Run(frames, data.frames_per_second);
    this.position = this.#findPosition(0);
    this.requestedImageIndex = 0;
    this.#slider.addEventListener("input", () => this.seekTo(this.#slider.valueAsNumber));
    this.#slider.addEventListener("change", () => this.#slider.blur());
    this.element = createElement(
      "div",
      { className: "cine-bar" },
      this.#playButton,
      this.#slider,
      this.#status,
      createButton("Back", "Home", () => this.returnToTaskFrame()),
    );
  }

  /** Whether the frame on screen belongs to what Submit would store. */
  get showsMarkableFrame() {
    return this.run.frames[this.position].imageIndex !== null;
  }

  get isPreviewing() {
    return !this.#preview.hidden;
  }

  seekTo(position) {
    if (this.screen.annotation.isDrawing) return;
    if (this.screen.image.isMultiItem) this.screen.annotation.unselectAll();
    this.#isPlaying = false;
    this.position = Math.max(0, Math.min(this.run.frames.length - 1, position));
    this.#movedAtMs = performance.now();
  }

  stepBy(frameCount) {
    this.seekTo(this.position + frameCount);
  }

  togglePlayback() {
    const wasPlaying = this.#isPlaying;
    this.seekTo(this.position);
    this.#isPlaying = !wasPlaying && this.run.frames.length > 1 && !this.screen.annotation.isDrawing;
  }

  returnToTaskFrame() {
    this.run = this.taskRun;
    this.seekTo(this.#findPosition(0));
  }

  /** Play another run of the patient, which cannot be marked. */
  playOtherRun({ urls, framesPerSecond, view }) {
    if (this.screen.annotation.isDrawing) return;
    const frames = urls.map((url, index) => ({ url, number: index + 1, imageIndex: null }));
    this.run = Object.assign(new Run(frames, framesPerSecond), { name: view || "Other run" });
    this.seekTo(0);
    this.togglePlayback();
  }

  update(nowMs) {
    const { image } = this.screen;
    if (image.currentImage !== this.requestedImageIndex) this.followEditor();
    if (this.#isPlaying && nowMs - this.#movedAtMs >= this.run.frameIntervalMs) this.#advance(nowMs);
    const { imageIndex } = this.run.frames[this.position];
    const isSettled = !this.#isPlaying && nowMs - this.#movedAtMs > SETTLE_DELAY_MS;
    if (isSettled && imageIndex !== null && imageIndex !== image.currentImage) {
      this.#showInEditor(imageIndex);
      this.#movedAtMs = nowMs;
    }
    const isInEditor = imageIndex === image.currentImage && !this.#isPlaying;
    const isEditorReady = !this.isPreviewing || (isSettled && image.imageIsLoaded);
    this.#updatePreview(!(isInEditor && isEditorReady));
    this.#updateBar();
  }

  /** Show the editor's image, which it changes when a region on another frame is selected. */
  followEditor() {
    this.requestedImageIndex = this.screen.image.currentImage;
    this.run = this.taskRun;
    this.position = this.#findPosition(this.requestedImageIndex);
    this.#isPlaying = false;
  }

  #findPosition(imageIndex) {
    return this.taskRun.frames.findIndex((frame) => frame.imageIndex === imageIndex);
  }

  #advance(nowMs) {
    const nextPosition = (this.position + 1) % this.run.frames.length;
    if (!this.run.getImage(nextPosition)) return;
    this.position = nextPosition;
    this.#movedAtMs = nowMs - ((nowMs - this.#movedAtMs) % this.run.frameIntervalMs);
  }

  #showInEditor(imageIndex) {
    const { image } = this.screen;
    const { brightnessGrade, contrastGrade } = image;
    this.requestedImageIndex = imageIndex;
    image.setCurrentImage(imageIndex);
    image.setBrightnessGrade(brightnessGrade);
    image.setContrastGrade(contrastGrade);
  }

  #updatePreview(isVisible) {
    const preview = this.#preview;
    const { containerRef, imageTransform } = this.screen.image;
    if (preview.parentNode !== containerRef) containerRef?.append(preview);
    preview.toggleAttribute("hidden", !isVisible);
    const frameImage = isVisible ? this.run.getImage(this.position) : null;
    if (!frameImage || frameImage === this.#drawnImage) return;
    Object.assign(preview, { width: frameImage.naturalWidth, height: frameImage.naturalHeight });
    preview.style.filter = imageTransform.filter;
    preview.getContext("2d").drawImage(frameImage, 0, 0);
    this.#drawnImage = frameImage;
  }

  #updateBar() {
    const { frames, name } = this.run;
    this.element.toggleAttribute("hidden", frames.length === 1 && this.run === this.taskRun);
    if (Number(this.#slider.max) !== frames.length - 1) this.#slider.max = frames.length - 1;
    if (this.#slider.valueAsNumber !== this.position) this.#slider.value = this.position;
    const noun = this.screen.isCt ? "Slice" : "Frame";
    const suffix = this.showsMarkableFrame ? "" : ", view only";
    setText(this.#status, `${name ?? noun} ${name ? "· " : ""}${frames[this.position].number}${suffix}`);
    this.#status.classList.toggle("is-view-only", !this.showsMarkableFrame);
    setText(this.#playButton.firstChild, this.#isPlaying ? "Pause" : "Play");
  }
}

/** Return an element that lists the patient's other runs, once the backend has sent them. */
function createRunList(screen) {
  const element = createElement("div", { className: "other-runs" });
  const fetchRuns = async (openedIndex) =>
    (await queryBackend(screen.taskId, { kind: "runs", opened_index: openedIndex })).runs;
  const showError = () => screen.showMessage("The patient's other runs could not be loaded.");
  const createRunButton = ({ view, posterUrl }, index) => {
    const button = createButton(view || `Run ${index + 1}`, "", () =>
      fetchRuns(index).then((runs) => screen.player.playOtherRun(runs[index])).catch(showError),
    );
    button.prepend(createElement("img", { src: posterUrl, alt: "" }));
    return button;
  };
  fetchRuns(null).then((runs) => {
    if (!runs.length) return;
    element.append(createElement("h5", {}, "This patient's other runs"), ...runs.map(createRunButton));
  }, showError);
  return element;
}
