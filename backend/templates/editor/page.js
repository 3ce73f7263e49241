// Access to the page's DOM, and to the backend through Label Studio.

const BACKEND_TITLE = "angio-annotator";
const backendIdsByProject = new Map();

/** Return a new element. Strings among `children` become text, never markup. */
function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/** Return a button that gives up the focus when clicked, so that keys keep their meaning. */
function createButton(label, keyName, onClick) {
  const button = createElement("button", { type: "button", className: "reading-button" }, label);
  if (keyName) button.append(createElement("kbd", {}, keyName));
  button.addEventListener("click", (event) => {
    event.stopPropagation();
    button.blur();
    onClick();
  });
  return button;
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

async function fetchJson(path, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body ? { method: "POST", headers, body: JSON.stringify(body) } : {};
  const response = await fetch(path, options);
  if (!response.ok) throw new Error(`${path} returned status ${response.status}`);
  return response.json();
}

async function getBackendId() {
  const projectId = location.pathname.match(/\/projects\/(\d+)/)[1];
  if (!backendIdsByProject.has(projectId)) {
    const request = fetchJson(`/api/ml?project=${projectId}`).then(
      (backends) => backends.find((backend) => backend.title === BACKEND_TITLE).id,
    );
    backendIdsByProject.set(projectId, request);
    request.catch(() => backendIdsByProject.delete(projectId));
  }
  return backendIdsByProject.get(projectId);
}

/** Return the reply to one of the queries in backend/editor_queries.py. */
async function queryBackend(taskId, query) {
  const path = `/api/ml/${await getBackendId()}/interactive-annotating`;
  const reply = await fetchJson(path, { task: taskId, context: { query } });
  if (reply.errors) throw new Error(reply.errors.join("; "));
  return reply.data;
}
