// The image tiles of one slide: which ones a view needs, loading them, and a cache.

const TILE_PX = 512;
const MAX_CACHED_TILES = 150;
const LOSSLESS_SCALE = 4; // From this magnification on, JPEG artifacts would be visible.

export class TileCache {
  #images = new Map(); // By URL, from the least to the most recently used.

  /** `slide` is the server's description of the slide. `onLoad` is called when a tile has arrived or failed. */
  constructor(slide, onLoad) {
    this.slide = slide;
    this.onLoad = onLoad;
  }

  /**
   * Return the loaded tiles that cover `box` (level-0 pixels) at `scale` device pixels per level-0 pixel, coarsest first,
   * each as {image, box}. Request the missing ones, and cancel the requests of other views.
   */
  requestTiles(box, scale) {
    const { index, size_px, preview_step } = this.slide;
    const step = Math.max(1, 2 ** Math.round(-Math.log2(scale)));
    const preview = preview_step ? [{ url: `preview/${index}`, box: [0, 0, ...size_px.map((side) => Math.ceil(side / preview_step) * preview_step)] }] : [];
    const required = preview_step > 1 && step >= preview_step ? [] : this.#listTiles(box, step, scale >= LOSSLESS_SCALE);
    const placeholders = required.length ? [4, 2, 1].flatMap((factor) => this.#listTiles(box, step * factor, false)) : [];
    const requiredUrls = new Set([...preview, ...required].map((tile) => tile.url));
    for (const [url, image] of this.#images) {
      if (requiredUrls.has(url) || (image.bitmap && this.#images.size <= MAX_CACHED_TILES)) continue;
      image.controller.abort();
      image.bitmap?.close();
      this.#images.delete(url);
    }
    for (const url of requiredUrls) {
      const image = this.#images.get(url) ?? this.#loadImage(url);
      this.#images.delete(url);
      this.#images.set(url, image);
    }
    this.isLoading = [...requiredUrls].some((url) => !this.#images.get(url).isSettled);
    const isLoaded = ({ url }) => this.#images.get(url)?.bitmap;
    const tiles = required.length && required.every(isLoaded) ? required : [...preview, ...placeholders, ...required];
    return tiles.filter(isLoaded).map(({ url, box }) => ({ image: this.#images.get(url).bitmap, box }));
  }

  /** Start to load `url`. A bitmap is decoded once and off the main thread; an <img> is decoded again for other scales. */
  #loadImage(url) {
    const image = { controller: new AbortController(), bitmap: null, isSettled: false };
    fetch(url, { signal: image.controller.signal })
      .then((response) => response.blob())
      .then(createImageBitmap)
      .then((bitmap) => (image.bitmap = bitmap), () => {}) // The next status request reports a failure.
      .then(() => {
        image.isSettled = true;
        if (!image.controller.signal.aborted) this.onLoad();
      });
    return image;
  }

  #listTiles([left, top, right, bottom], step, isLossless) {
    const [width, height] = this.slide.size_px.map((side) => Math.ceil(side / step));
    const getStart = (edge) => Math.max(0, Math.floor(edge / step / TILE_PX) * TILE_PX);
    const tiles = [];
    for (let y = getStart(top); y < Math.min(height, bottom / step); y += TILE_PX) {
      for (let x = getStart(left); x < Math.min(width, right / step); x += TILE_PX) {
        const box = [x, y, Math.min(x + TILE_PX, width), Math.min(y + TILE_PX, height)];
        const url = `image/${this.slide.index}/${step}/${box.join("/")}${isLossless ? "" : "?jpeg"}`;
        tiles.push({ url, box: box.map((edge) => edge * step) });
      }
    }
    return tiles;
  }
}
