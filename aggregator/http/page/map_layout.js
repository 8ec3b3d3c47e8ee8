// Places the map's blocks, in the canvas's pixels. It knows nothing of what a group stands for.

const ASPECT = 0.55; // A block's height over its width, before it is stretched to fill the map.
const MOST_STRETCH = 1.5;
const NARROWEST = 6; // With smaller blocks than this, the map scrolls instead.
const WIDEST_SCROLLED = 40;

// Puts the groups in bands. A group of several rows has a band to itself, and smaller ones share.
function toBands(groups, columns, blockWidth) {
  const bands = [];
  for (const group of groups) {
    const span = Math.max(group.nodes.length, Math.ceil(group.headingWidth / blockWidth));
    let band = bands.at(-1);
    if (!band || band.used + span > columns)
      bands.push(band = {used: 0, rows: Math.ceil(group.nodes.length / columns), places: []});
    band.places.push({group, column: band.used});
    band.used += span + (blockWidth < group.headingWidth / 2 ? 1 : 0);
  }
  return bands;
}

// A map of many small groups scrolls because of their headings, so smaller blocks than fill the
// headings' width would gain little.
function scrolledWidth(groups) {
  const total = measure => groups.reduce((sum, group) => sum + measure(group), 0);
  return Math.min(WIDEST_SCROLLED, total(group => group.headingWidth) / total(group => group.nodes.length));
}

// The largest blocks, no wider than `widest`, with which every node fits. A group is
// {nodes, headingWidth}, and `heading` is the height above each band.
export function layOut(groups, {width, height, widest, heading}) {
  let columns, blockWidth, bands, tallest;
  const fits = () => tallest >= Math.floor(blockWidth * ASPECT);
  const shrinkTo = narrowest => {
    columns = Math.ceil(width / widest) - 1;
    do {
      blockWidth = Math.floor(width / ++columns);
      columns = Math.floor(width / blockWidth);
      bands = toBands(groups, columns, blockWidth);
      tallest = (height - bands.length * heading) / bands.reduce((rows, band) => rows + band.rows, 0);
    } while (!fits() && blockWidth > narrowest);
  };
  shrinkTo(NARROWEST);
  if (!fits()) shrinkTo(Math.max(NARROWEST, scrolledWidth(groups)));
  const blockHeight = Math.floor(Math.max(blockWidth * ASPECT, Math.min(tallest, blockWidth * ASPECT * MOST_STRETCH)));

  const layout = {blockWidth, blockHeight, height: 0, headings: [], blocks: []};
  for (const {rows, places} of bands) {
    for (const {group, column} of places) {
      layout.headings.push({group, x: column * blockWidth, y: layout.height});
      group.nodes.forEach((node, i) => layout.blocks.push({
        node, x: (column + i % columns) * blockWidth,
        y: layout.height + heading + Math.floor(i / columns) * blockHeight}));
    }
    layout.height += heading + rows * blockHeight;
  }
  return layout;
}
