// Polls the round panel, and reloads the page once a round or a deployment has outdated it.
const POLL_INTERVAL_MS = 1000;

const container = document.getElementById("round");
const connectionNotice = document.getElementById("offline");

async function updatePanel() {
  const response = await fetch(new URL(container.dataset.url, location.origin));
  if (!response.ok) throw new Error(`the round panel's request returned ${response.status}`);
  const responseDocument = new DOMParser().parseFromString(await response.text(), "text/html");
  const newPanel = responseDocument.body.firstElementChild;
  const oldPanel = container.firstElementChild;
  if (newPanel.dataset.version !== oldPanel.dataset.version) {
    location.reload();
  } else if (!newPanel.isEqualNode(oldPanel)) {
    // Replacing an unchanged panel would drop the focus, or a click in progress.
    oldPanel.replaceWith(newPanel);
  }
}

while (true) {
  await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  if (document.hidden) continue;
  connectionNotice.hidden = await updatePanel().then(() => true, () => false);
}
