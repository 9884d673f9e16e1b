/* Draws what models/figures.py describes. The web pages and report.html both load it, after plotly.js. */
function drawFigures(container, figures) {
  const axis = { gridcolor: "#eceff3", linecolor: "#c5ccd6", zeroline: false, automargin: true };
  const template = {
    layout: {
      font: { family: "system-ui, sans-serif", size: 12, color: "#364152" },
      xaxis: { ...axis, title: { standoff: 8 } },
      yaxis: { ...axis, title: { standoff: 8 } },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
      margin: { l: 55, r: 12, t: 24, b: 45 },
      hovermode: "closest",
    },
  };
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
  const element = (tag, text) => Object.assign(document.createElement(tag), { textContent: text });
  const canvases = figures.map(({ title, caption }) => {
    const [figure, canvas] = [element("figure", ""), element("div", "")];
    figure.append(element("h3", title), canvas, element("figcaption", caption));
    container.append(figure);
    return canvas;
  });
  figures.forEach(({ title, data, layout }, index) => {
    const saved = { toImageButtonOptions: { format: "svg", filename: title } };
    if (data) Plotly.newPlot(canvases[index], data, { ...layout, template, height: 320 }, { ...config, ...saved });
  });
}
