// The false-alarm rate and the zoom decide what the chart and the list show.

function effectOf({ rate, flagged, labels }) {
  const chance = rate * data.total < 1 ? "less than one" : `about ${number(rate * data.total)}`;
  return [
    `At ${percent(rate)}, ${counted(flagged, data.noun)} would be flagged, ${chance} by chance if all were normal.`,
    labels && `That catches ${number(labels.caught)} of the ${number(labels.anomalies)} labelled anomalies, and flags ${number(labels.false)} of the ${counted(labels.normal, `normal ${data.noun}`)}.`,
    rate !== data.rates[data.rate].rate && `To use it, give latentd score --false-alarm-rate ${rate}.`,
  ].filter(Boolean).join(" ");
}

function refresh() {
  const chosen = data.rates[$("rate").value];
  $("rate-shown").textContent = percent(chosen.rate);
  $("rate").setAttribute("aria-valuetext", percent(chosen.rate));
  $("rate-effect").textContent = effectOf(chosen);
  list.flagged = data.items.filter((item) => item.p <= chosen.rate);
  list.range = charts.range;
  list.show(0);
  charts.draw(list.flagged, chosen.rate);
}

marks.load();
Object.assign($("rate"), { max: data.rates.length - 1, value: data.rate });
$("rate").addEventListener("input", refresh);
list.start();
charts.start(refresh, (item) => {
  $("filter").value = "";
  list.cause = null;
  list.show(0, item);
});
refresh();
