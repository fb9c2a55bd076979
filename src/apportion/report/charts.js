// Draws each chart when it comes into view.
"use strict";
const DATA = JSON.parse(document.getElementById("data").textContent);
const [BLUE, VERMILION, GREEN, GREY, INK] = ["#0072B2", "#D55E00", "#009E73", "#8A8F98", "#1F2933"];

function bytes(packed) {
  const text = atob(packed), all = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) all[at] = text.charCodeAt(at);
  return all;
}
const unpacked = lines => Object.fromEntries(Object.entries(lines).map(([name, packed]) => [name, new Float32Array(bytes(packed).buffer)]));
// Plotly reads some HTML in labels, and a user's text must stay text.
const plain = text => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const short = value => Number(value.toPrecision(5)).toLocaleString("en", {maximumSignificantDigits: 5});

function ticks(labels, width) {
  const room = Math.max(2, Math.floor((width - 60) / (7 * labels[labels.length - 1].length + 30)));
  const step = Math.ceil(labels.length / room), places = [];
  for (let at = Math.floor((step - 1) / 2); at < labels.length - Math.floor(step / 3); at += step) places.push(at);
  return {tickvals: places, ticktext: places.map(at => plain(labels[at])), tickangle: 0, ticks: "outside", tickcolor: GREY};
}

// `found` and `alerts` are places on the axis. `scale` is "varies" or "share" where a value is no plain number.
function courseFigure({axis, lines, found = [], alerts = [], scale}, width) {
  const all = axis.keys.map((_, at) => at), last = all.length - 0.5;
  const periods = [all.slice(0, axis.references), all.slice(axis.references)];
  const said = {varies: value => value ? "they vary" : "all the same", share: value => short(100 * value) + "%"}[scale] ?? short;
  const has = (name, at) => Number.isFinite(lines[name]?.[at]);
  const hover = at => [
    plain(axis.keys[at]) + (at < axis.references ? " (reference)" : ""),
    ...["value", "realized", "expected", "lower", "upper"].filter(name => has(name, at))
      .map(name => `${name}: ${said(lines[name][at])}`),
  ].join("<br>");
  const data = [];
  function add(name, line, places, style) {
    if (!places.some(at => has(line, at))) return;
    const showlegend = !data.some(trace => trace.name === name);
    const y = places.map(at => has(line, at) ? lines[line][at] : null);
    data.push({name, x: places, y, mode: "lines", hoverinfo: "skip", showlegend, ...style});
  }

  // A band that is open on one side runs to the edge of the chart.
  const drawn = Object.values(lines).flatMap(line => [...line]).filter(Number.isFinite);
  const [low, high] = scale ? [0, 1] : [Math.min(...drawn), Math.max(...drawn)];
  const margin = (high - low || Math.abs(high) || 1) * (scale === "varies" ? 0.3 : 0.08), range = [low - margin, high + margin];
  const x = [], y = [];
  for (const at of all.filter(at => has("lower", at) || has("upper", at))) {
    const [bottom, top] = ["lower", "upper"].map((name, side) => has(name, at) ? lines[name][at] : range[side]);
    x.push(at - 0.5, at + 0.5, at + 0.5, at - 0.5, at - 0.5, null);
    y.push(bottom, bottom, top, top, bottom, null);
  }
  if (x.length) data.push({name: "Expected band", x, y, mode: "none", fill: "toself", fillcolor: "rgba(0,114,178,0.16)", hoverinfo: "skip"});
  else if (!scale) add("Expected", "expected", all, {line: {color: GREY, width: 1.5, dash: "dot"}});
  add("Your threshold", "threshold", all, {line: {color: INK, width: 1, dash: "dash"}});
  const size = all.length * 7 < width ? 5 : 2;
  for (const places of periods) {
    add("Realized", "realized", places, {mode: "lines+markers", line: {color: GREEN, width: 1.5, dash: "dot"}, marker: {size, symbol: "square"}});
    add(lines.realized ? "Estimate" : "Value", "value", places, {
      mode: "lines+markers", line: {color: BLUE, width: 1.8, shape: scale ? "hvh" : "linear"}, marker: {size}, hoverinfo: "text", hovertext: places.map(hover),
    });
  }
  add("Alert", "value", alerts, {mode: "markers", showlegend: false, marker: {symbol: "circle-open", size: 9, color: GREY}});
  add("Finding", "value", found, {mode: "markers", marker: {symbol: "diamond", size: size + 5, color: VERMILION}});

  const scales = {varies: {tickvals: [0, 1], ticktext: ["all the<br>same", "they<br>vary"]}, share: {tickformat: ".0%"}};
  const reference = {type: "rect", x0: -0.5, x1: axis.references - 0.5, yref: "paper", y0: 0, y1: 1, fillcolor: GREY, opacity: 0.14, line: {width: 0}, layer: "below"};
  const layout = {
    showlegend: found.length > 0 || "realized" in lines,
    xaxis: {...ticks(axis.ticks, width), range: [-0.5, last + all.length / 100], showgrid: false, zeroline: false},
    yaxis: {range: drawn.length ? range : undefined, zeroline: false, ticklabelstandoff: 4, gridcolor: "#e8ebee", ...scales[scale]},
    shapes: axis.references ? [{...reference, name: "Reference", showlegend: found.length > 0}] : [],
    annotations: drawn.length ? [] : [{text: "No values", showarrow: false, xref: "paper", yref: "paper"}],
  };
  return {data, layout};
}

function distributionFigure({data, layout}, width) {
  return {data, layout: {...layout, xaxis: {...layout.xaxis, ...ticks(layout.meta, width - 60)}}};
}

function draw(box) {
  // Starting Plotly is most of the cost of opening the page, so it waits for the first chart.
  if (!window.Plotly) document.head.appendChild(document.createElement("script")).text = document.getElementById("plotly").text;
  const width = box.clientWidth, {data, layout} = box.figure(width);
  const fixed = axis => ({...axis, fixedrange: true, automargin: true});
  box.drawnAt = width;
  Plotly.newPlot(box, data, {
    ...layout, width, height: box.clientHeight, dragmode: false, hovermode: "closest", font: {color: INK, size: 12, family: "system-ui, sans-serif"},
    xaxis: fixed(layout.xaxis), yaxis: fixed(layout.yaxis), margin: {l: 44, r: 8, t: 8, b: 28},
    legend: {orientation: "h", x: 0, y: 1.04, yanchor: "bottom", traceorder: "normal", itemclick: false, itemdoubleclick: false},
  }, {displayModeBar: false});
}

const visible = new Set();
function drawVisible() {
  for (const box of visible) if (box.clientWidth && box.drawnAt !== box.clientWidth) draw(box);
}
const watcher = new IntersectionObserver(entries => {
  for (const {target, isIntersecting} of entries) visible[isIntersecting ? "add" : "delete"](target);
  drawVisible();
}, {rootMargin: "200px"});
addEventListener("resize", drawVisible);

// `figure` takes the width, and returns the data and the layout.
function drawLater(box, figure) {
  box.figure = figure;
  watcher.observe(box);
}

for (const box of document.querySelectorAll("[data-course]")) {
  const course = DATA.courses[box.dataset.course];
  drawLater(box, width => courseFigure({...course, lines: unpacked(course.lines)}, width));
}
for (const box of document.querySelectorAll("[data-distribution]")) {
  drawLater(box, width => distributionFigure(DATA.distributions[box.dataset.distribution], width));
}

function unfold(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target) target.open = true;
}
addEventListener("click", event => unfold(event.target.closest("a")?.hash ?? ""));
unfold(location.hash);

