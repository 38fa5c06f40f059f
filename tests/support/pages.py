from playwright.sync_api import expect

AWKWARD_NAME = "![x](http:x) **<b>'"


def expect_texts(page, *texts):
    for text in texts:
        expect(page.get_by_test_id("stMain")).to_contain_text(text)
    expect(page.get_by_test_id("stException")).to_have_count(0)
