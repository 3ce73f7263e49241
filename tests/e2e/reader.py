"""A simulated reader who operates Label Studio's editor in a real browser."""

SELECTED_ANNOTATION_JS = "Htx.annotationStore.selected"


def is_prompt_request(request):
    """Return whether `request` sends clicks or boxes, and not a query of the editor script."""
    return "interactive-annotating" in request.url and "result" in request.post_data_json["context"]


class BrowserReader:
    """One browser session. Points are (x, y) in pixels of the frame."""

    def __init__(self, browser, base_url):
        self.base_url = base_url
        self.page = browser.new_context(viewport={"width": 1366, "height": 768}).new_page()
        self.page.set_default_timeout(45_000)
        self.requested_urls = []
        self.page.on("request", lambda request: self.requested_urls.append(request.url))

    def log_in(self, email, password):
        self.page.goto(f"{self.base_url}/user/login/")
        self.page.fill("#email", email)
        self.page.fill("#password", password)
        self.page.click("button[type=submit]")

    def start_session(self, email, password):
        """Post the login form without rendering it or the home page, which takes seconds."""
        context, url = self.page.context, f"{self.base_url}/user/login/"
        context.request.get(url)
        [token] = (cookie["value"] for cookie in context.cookies() if cookie["name"] == "csrftoken")
        form = {"email": email, "password": password, "csrfmiddlewaretoken": token}
        assert context.request.post(url, form=form, max_redirects=0).status == 302

    def open_queue(self, project_id):
        """Press "Label All Tasks", and return the id of the first task."""
        self.page.goto(f"{self.base_url}/projects/{project_id}/data")
        self.page.get_by_role("button", name="Label All Tasks").click()
        return self.wait_for_frame()

    def open_task(self, project_id, ls_task_id):
        self.page.goto(f"{self.base_url}/projects/{project_id}/data?task={ls_task_id}")
        return self.wait_for_frame()

    def wait_for_frame(self, previous_task_id=None):
        """Wait until a task other than `previous_task_id` has loaded, and return its id."""
        self.page.wait_for_function(
            "previousId => window.Htx?.task && !Htx.isLoading && Htx.task.id != previousId"
            f" && {SELECTED_ANNOTATION_JS}?.names.get('image').imageIsLoaded",
            arg=previous_task_id,
        )
        self.page.wait_for_selector(".konvajs-content canvas")
        if self.page.locator(".reading-screen").count():
            self.page.wait_for_selector(".reading-actions")
        self.page.wait_for_timeout(800)
        return int(self.page.evaluate("Htx.task.id"))

    def list_region_ids(self):
        return self.page.evaluate(f"{SELECTED_ANNOTATION_JS}.regions.map(region => region.cleanId)")

    def to_screen_xy(self, x, y, frame_size=512):
        """Return the screen position of a point on a square frame."""
        box = self.page.locator(".konvajs-content").first.bounding_box()
        scale = min(box["width"], box["height"]) / frame_size
        return box["x"] + x * scale, box["y"] + y * scale

    def select_region(self, region_id):
        self.page.keyboard.press("Escape")
        self.page.locator(".lesion-row b").nth(self.list_region_ids().index(region_id)).click()
        self.page.wait_for_timeout(500)

    def wait_for_caption(self, text):
        """Wait until the frame shows a caption that contains `text`, a string or a pattern."""
        self.page.locator(".region-caption").filter(has_text=text).first.wait_for()

    def choose_option(self, field_name, option):
        """Choose `option` in the selected lesion's drop-down list."""
        self.page.locator(".field").filter(has_text=field_name).locator("button").click()
        self.page.get_by_role("option", name=option).click()
        self.page.get_by_role("listbox").wait_for(state="detached")

    def step_frames(self, frame_count):
        """Press the right arrow `frame_count` times, and wait until the frame can be marked."""
        for _ in range(frame_count):
            self.page.keyboard.press("ArrowRight")
        self.page.wait_for_function(
            f"index => {SELECTED_ANNOTATION_JS}.names.get('image').currentImage == index",
            arg=frame_count,
        )
        self.page.locator(".cine-preview").wait_for(state="hidden")

    def drag(self, start_xy, end_xy, frame_size=512):
        self.page.mouse.move(*self.to_screen_xy(*start_xy, frame_size))
        self.page.wait_for_timeout(200)
        self.page.mouse.down()
        self.page.mouse.move(*self.to_screen_xy(*end_xy, frame_size), steps=8)
        self.page.wait_for_timeout(200)
        self.page.mouse.up()
        self.page.wait_for_timeout(300)

    def draw_polygon(self, points_xy):
        self.page.keyboard.press("1")
        for point in (*points_xy, points_xy[0]):
            self.page.mouse.move(*self.to_screen_xy(*point), steps=3)
            self.page.wait_for_timeout(400)
            self.page.mouse.click(*self.to_screen_xy(*point))
        self.page.wait_for_timeout(400)

    def paint_stroke(self, start_xy, end_xy, frame_size, label=None):
        if label:
            self.page.keyboard.press(str(label))
        self.drag(start_xy, end_xy, frame_size)

    def delete_regions(self):
        for region_id in self.list_region_ids():
            self.select_region(region_id)
            self.page.keyboard.press("Backspace")

    def select_prompt_tool(self, tool):
        """Select the smart tool for a "click" or a "box"."""
        self.page.keyboard.press({"click": "c", "box": "b"}[tool])

    def send_prompt(self, start_xy, end_xy=None):
        """Click or draw a box with the smart tool, and wait until its outline replaces it."""
        self.select_prompt_tool("click" if end_xy is None else "box")
        with self.page.expect_response(lambda response: is_prompt_request(response.request)):
            if end_xy is None:
                self.page.mouse.click(*self.to_screen_xy(*start_xy))
            else:
                self.drag(start_xy, end_xy)
        self.wait_for_outlines()

    def click_without_reply(self, point_xy):
        """Click with the smart tool, and hold back the request as a slow backend would."""
        self.select_prompt_tool("click")
        held_routes = []

        def hold_first_prompt(route):
            if held_routes or not is_prompt_request(route.request):
                route.fallback()
            else:
                held_routes.append(route)

        self.page.route("**/interactive-annotating", hold_first_prompt)
        with self.page.expect_request(is_prompt_request):
            self.page.mouse.click(*self.to_screen_xy(*point_xy))

    def wait_for_outlines(self):
        self.page.wait_for_function(
            f"{SELECTED_ANNOTATION_JS}.regions.every(region => !region.dynamic)"
        )

    def submit(self, key=None):
        """Press the Submit button, or else `key`, and wait until the annotation is saved."""
        with self.page.expect_response(lambda response: "/annotations" in response.url):
            if key:
                self.page.keyboard.press(key)
            else:
                self.page.get_by_test_id("bottombar-submit-button").click()

    def skip(self):
        with self.page.expect_response(lambda response: "/annotations" in response.url):
            self.page.get_by_test_id("bottombar-skip-button").click()
