"""A person's computer: Chromium or Firefox with a profile that outlives a restart.

It is driven by Selenium, since Playwright drives only its own build of Firefox.
"""

import os
import shutil
import time

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

BROWSERS = ("chromium", "firefox")
A_LOOK = 0.45  # seconds: a page takes no second decision sooner


def _program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {names[0]} on PATH")


def _chromium(profile, downloads):
    options = webdriver.ChromeOptions()
    options.binary_location = _program("chromium", "google-chrome")
    flags = ["--headless", f"--user-data-dir={profile}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    saving = {"download.default_directory": str(downloads)}
    saving["profile.default_content_setting_values.automatic_downloads"] = 1
    options.add_experimental_option("prefs", saving)
    return webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver")))


def _firefox(profile, downloads):
    options, program = webdriver.FirefoxOptions(), _program("firefox")
    # conda-forge's is a script beside the program's folder.
    inside = os.path.join(os.path.dirname(program), "FirefoxApp", "firefox")
    options.binary_location = inside if os.path.exists(inside) else program
    for flag in ("-headless", "-profile", str(profile)):
        options.add_argument(flag)
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    options.set_preference("browser.download.alwaysOpenPanel", False)
    options.set_preference("network.dns.disabled", True)
    return webdriver.Firefox(options, webdriver.FirefoxService(_program("geckodriver")))


class Computer:
    def __init__(self, browser, home):
        self._start = {"chromium": _chromium, "firefox": _firefox}[browser]
        self._profile, self.downloads, self.driver = home / "profile", home / "downloads", None
        for folder in (self._profile, self.downloads):
            folder.mkdir(parents=True)

    def open(self, page, state=""):
        if not self.driver:
            self.driver = self._start(self._profile, self.downloads)
            self.driver.set_window_size(1280, 900)
        self.driver.get("about:blank")
        self.driver.get(page.resolve().as_uri() + state)
        return self

    def shut_down(self):
        if self.driver:
            self.driver.quit()
            self.driver = None

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.find(selector).text

    def click(self, selector):
        self.find(selector).click()

    def wait_for(self, condition):
        return WebDriverWait(self.driver, 15, 0.05).until(lambda _: condition())

    def actions(self):
        return webdriver.ActionChains(self.driver, duration=0)

    def type(self, *keys):
        """Wherever the focus is."""
        self.actions().send_keys(*keys).perform()

    def look_and_press(self, key):
        time.sleep(A_LOOK)
        self.type(key)

    def give_name(self, name, is_the_same_person=None):
        field = self.find("#person")
        field.click()
        self.driver.execute_script("arguments[0].select()", field)
        self.type(name, webdriver.Keys.ESCAPE)
        if is_the_same_person is not None:
            self.click("#same-person" if is_the_same_person else "#other-person")

    def save(self):
        """The file that the page downloads."""
        before = set(self.downloads.iterdir())

        def whole_file():
            new = set(self.downloads.iterdir()) - before
            return (
                len(new) == 1
                and (file := new.pop()).suffix in (".csv", ".json")
                and file.stat().st_size
                and file
            )

        self.click("#save")
        file = self.wait_for(whole_file)
        self.click("#it-came")
        return file
