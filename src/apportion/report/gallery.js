// Lists the metrics that the filters leave, a page at a time.
const PAGE = 24;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function seriesFigure({monitor, at}, width) {
  monitor.values ??= unpacked(monitor.lines);
  monitor.bits ??= bytes(monitor.alerts);
  const count = monitor.axis.keys.length, first = at * count;
  const lines = Object.fromEntries(Object.entries(monitor.values).map(([name, all]) => [name, all.subarray(first, first + count)]));
  const alerts = [...Array(count).keys()].filter(chunk => monitor.bits[(first + chunk) >> 3] >> ((first + chunk) & 7) & 1);
  return courseFigure({axis: monitor.axis, lines, alerts}, width);
}

function card(series) {
  const {monitor, metric, column, segment, at} = series, incident = monitor.incidents[at];
  const title = metric + (column && ` of ${column}`) + (segment && ` where ${segment}`);
  const heading = element("h3", {}, title, " ", element("span", {className: "monitor"}, monitor.name), " ");
  if (incident) heading.append(element("a", {href: `#${incident}`}, incident));
  const box = element("div", {className: "chart"});
  drawLater(box, width => seriesFigure(series, width));
  return element("section", {}, heading, box);
}

function startGallery() {
  const [form, gallery, more, count] = ["filters", "gallery", "more", "count"].map(id => document.getElementById(id));
  const every = DATA.monitors.flatMap(monitor => monitor.metric.codes.map((_, at) => {
    const [metric, column, segment] = ["metric", "column_name", "segment"].map(name => monitor[name].names[monitor[name].codes[at]]);
    return {monitor, at, metric, column, segment};
  }));
  const distinct = name => [...new Set(every.map(name))].filter(Boolean);
  const columns = distinct(one => one.column), segments = distinct(one => one.segment), fields = form.elements;
  for (const [list, names] of [[fields.monitor, distinct(one => one.monitor.name)], [fields.segment, segments], [fields.column.list, columns]]) {
    for (const name of names) list.append(new Option(name, name));
  }
  fields.segment.parentElement.hidden = !segments.length;
  fields.column.parentElement.hidden = !columns.length;

  let chosen = [];
  function extend() {
    gallery.append(...chosen.slice(gallery.children.length, gallery.children.length + PAGE).map(card));
    more.hidden = gallery.children.length === chosen.length;
    count.textContent = chosen.length ? `Showing ${gallery.children.length} of ${chosen.length.toLocaleString("en")}.` : "No metric matches.";
  }
  function narrow() {
    // A whole name means that column alone, or x1 would bring x10 with it.
    const typed = fields.column.value;
    const fits = columns.includes(typed) ? name => name === typed : name => name.toLowerCase().includes(typed.trim().toLowerCase());
    chosen = every.filter(one => ["", one.monitor.name].includes(fields.monitor.value) && ["", one.segment].includes(fields.segment.value) && fits(one.column));
    for (const box of gallery.querySelectorAll(".chart")) {
      watcher.unobserve(box);
      visible.delete(box);
      if (box.drawnAt) Plotly.purge(box);
    }
    gallery.replaceChildren();
    extend();
  }
  form.addEventListener("input", narrow);
  form.addEventListener("submit", event => event.preventDefault());
  more.addEventListener("click", extend);
  narrow();
}

document.getElementById("metrics")?.addEventListener("toggle", startGallery, {once: true});
