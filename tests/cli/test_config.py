import tomllib
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as property_settings
from hypothesis import strategies as st

from cds_engine import CdsError, Settings
from cds_tui.config import load_config
from cds_tui.config.preferences import Preferences, load_preferences, update_config

URL_A, URL_B = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"
NAMED_MODEL_CONFIG = f'[models.work]\nid = "openai/big"\napi_base = "{URL_A}"\nkey_variable = "WORK_KEY"\n'
MODEL_AND_URL_CONFIG = f'model = "openai/big"\napi_base = "{URL_A}"\n'


def test_a_key_in_the_environment_chooses_no_model(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    config = load_config()
    assert config.settings == Settings()
    assert not config.has_explicit_model


def test_a_flag_overrides_a_variable_which_overrides_the_file(write_config, monkeypatch):
    write_config("max_rounds = 1\nmax_tokens = 1\nretries = 1\nseed = 1")
    for name, value in {"CDS_MAX_ROUNDS": "2", "CDS_MAX_TOKENS": "2", "CDS_SEED": " ", "CDS_MODEL": ""}.items():
        monkeypatch.setenv(name, value)
    config = load_config({"max_rounds": "3", "max_tokens": None})
    resolved = config.settings
    assert (resolved.max_rounds, resolved.max_tokens, resolved.retries, resolved.seed) == (3, 2, 1, 1)
    assert not config.has_explicit_model


def test_none_removes_a_limit(write_config):
    write_config('max_cost = "none"\nmax_tokens = 9')
    resolved = load_config({"max_tokens": "None", "reasoning": "none"}).settings
    assert (resolved.max_cost, resolved.max_tokens, resolved.reasoning) == (None, None, "none")


@pytest.mark.parametrize(
    ("file", "variables", "flags", "expected"),
    [
        (MODEL_AND_URL_CONFIG, {}, {}, ("openai/big", URL_A, "CDS_API_KEY")),
        (MODEL_AND_URL_CONFIG, {}, {"model": "openai/big"}, ("openai/big", URL_A, "CDS_API_KEY")),
        (MODEL_AND_URL_CONFIG, {}, {"model": "anthropic/x"}, ("anthropic/x", None)),
        (MODEL_AND_URL_CONFIG, {}, {"model": "local"}, ("local", None)),
        (MODEL_AND_URL_CONFIG, {"CDS_MODEL": "openai/other"}, {}, ("openai/other", None)),
        (MODEL_AND_URL_CONFIG, {}, {"api_base": URL_B}, ("openai/big", URL_B, "CDS_API_KEY")),
        ("", {"CDS_MODEL": "openai/x", "CDS_API_BASE": URL_A}, {"model": "gemini/y"}, ("gemini/y", None)),
        ("", {"CDS_API_BASE": URL_A}, {"model": "x"}, ("openai/x", URL_A, "CDS_API_KEY")),
        ('model = "x"', {"CDS_API_BASE": URL_A}, {"model": "gemini/y"}, ("gemini/y", None)),
        ('model = "local"', {"CDS_API_BASE": URL_A}, {"model": "openai/y"}, ("openai/y", URL_A)),
        ("", {"CDS_API_BASE": URL_A}, {"model": "local"}, ("local", None)),
        ("", {}, {"model": "qwen3:4b", "api_base": URL_A + "/"}, ("openai/qwen3:4b", URL_A, "CDS_API_KEY")),
        (NAMED_MODEL_CONFIG, {"CDS_API_BASE": URL_B}, {"model": "work"}, ("openai/big", URL_A, "WORK_KEY")),
        (NAMED_MODEL_CONFIG, {}, {"model": "work", "api_base": URL_B}, ("openai/big", URL_B, "CDS_API_KEY")),
        (NAMED_MODEL_CONFIG, {}, {"model": "openai/small", "api_base": URL_A}, ("openai/small", URL_A, "WORK_KEY")),
        ('model = "work"\n' + NAMED_MODEL_CONFIG, {}, {}, ("openai/big", URL_A, "WORK_KEY")),
        ('model = "work"\n' + NAMED_MODEL_CONFIG, {"CDS_API_BASE": URL_B}, {}, ("openai/big", URL_B, "CDS_API_KEY")),
        ('model = "work"\n' + NAMED_MODEL_CONFIG, {}, {"model": "openai/big"}, ("openai/big", URL_A, "WORK_KEY")),
        (f'[model]\nid = "x"\napi_base = "{URL_A}"\nkey_variable = "K"', {}, {}, ("openai/x", URL_A, "K")),
        (
            f'[model]\nid = "x"\napi_base = "{URL_A}"\nkey_variable = "K"',
            {},
            {"api_base": URL_B},
            ("openai/x", URL_B, "CDS_API_KEY"),
        ),
    ],
)
def test_a_url_and_its_api_key_stay_with_their_model(write_config, monkeypatch, file, variables, flags, expected):
    write_config(file)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    model = load_config(flags).settings.model
    assert (model.id, model.api_base, model.key_variable)[: len(expected)] == expected


def test_roles_and_tiers_accept_names_and_a_model_flag_overrides_them(write_config):
    write_config(
        f'model = "local"\n{NAMED_MODEL_CONFIG}[roles]\nevaluator = "work"\n[tiers]\n5 = "gemini/x"\n'
        "[models.local]\nthreads = 2"
    )
    resolved = load_config().settings
    assert resolved.model.threads == 2
    assert resolved.get_model_spec("evaluator").api_base == URL_A
    assert resolved.get_model_spec("worker", 5).id == "gemini/x"
    assert [model.id for model in load_config({"model": "anthropic/x"}).settings.models] == ["anthropic/x"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("max_round = 3", "no setting 'max_round'. Did you mean 'max_rounds'?"),
        ("thme = 'x'", "Did you mean 'theme'?"),
        ("[loop]\nrepeat = 2", "'loop.repeat'. Did you mean 'repeats'?"),
        ("[models.a]\napi_bas = 'x'", "'models.a.api_bas'. Did you mean 'api_base'?"),
        ("[roles]\nevaluater = 'x'", "roles.evaluater"),
        ("[tiers]\n6 = 'x'", "tiers.6"),
        ("method = 'cds-papr'", "Did you mean 'cds-paper'?"),
        ("[method_options.tott]\ndepth = 2", "Did you mean 'tot'?"),
        ("[method_options.tot]\nmax_cost = 0.01", "'max_cost' is a top-level setting"),
        ("[method_options.cot]\ndepth = 2", "no setting 'method_options.cot.depth'"),
        ("[method_options.tot]\ndept = 2", "Did you mean 'depth'?"),
        ("[method_options.tot]\ndepth = '2'", "'method_options.tot.depth' should be a number, not a string"),
        ("[method_options.meta-r1]\nplanning = 1", "should be a boolean, not a number"),
        ("[method_options.meta-r1.budgets]\neasy = true", "budgets.easy' should be a number, not a boolean"),
        ("[method_options.meta-reasoner-static]\nmax_arms = 0", "max_arms' should be greater than 0"),
        ("[keys]\nmax_cost = 0.01", "'keys.max_cost' should be a key"),
        ("max_cost = true", "'max_cost' should be a number, not a boolean"),
        ("max_cost = '0.5'", "'max_cost' should be a number, not a string"),
        ("[tiers.5]\nid = 'x'\nprices = {input = true, output = 1}", "'tiers.5.prices.input' should be a number"),
        ("max_rounds = 0", "'max_rounds' should be greater than 0"),
        ("bell = 'no'", "'bell' should be true or false"),
        ("[keys]\npause = 3", "'keys.pause' should be a key"),
        ("model = ", "not valid TOML"),
        (f"api_base = '{URL_A}'", "takes no api_base. Name the server's model"),
        ("api_base = 'localhost:8080'", "must be a URL"),
        ("[models.a]\nkey_variable = 'sk-secret'", "not the key itself"),
        ("api_key = 'sk-secret'", "no setting 'api_key'"),
        ("#" * 2**20 + "\n", "larger than"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_an_invalid_setting_is_named_with_its_file(write_config, text, expected):
    path = write_config(text)
    with pytest.raises(CdsError) as raised:
        _ = load_config().settings
    assert str(path) in str(raised.value)
    assert expected in str(raised.value)
    assert "sk-secret" not in str(raised.value)


def test_an_invalid_variable_is_named(monkeypatch):
    monkeypatch.setenv("CDS_TIMEOUT", "soon")
    with pytest.raises(CdsError, match="CDS_TIMEOUT: 'timeout' should be a valid number"):
        load_config()


def test_nothing_is_read_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text('model = "openai/x"')
    (tmp_path / ".env").write_text("CDS_MODEL=openai/x")
    monkeypatch.chdir(tmp_path)
    assert load_config().settings.model.id == "local"


def test_preferences_load_from_a_file_with_bom_and_crlf(write_config):
    assert load_preferences() == Preferences()
    write_config('\ufefftheme = "light"\r\nbell = false\r\n[keys]\r\npause = "f2"\r\n')
    assert load_preferences() == Preferences("light", {"pause": "f2"}, False)


def test_updating_preserves_comments_tables_and_symlinks(write_config, tmp_path):
    link, target = (
        write_config(f"# Mine\n{MODEL_AND_URL_CONFIG}\n[loop]\nrepeats = 3  # Patient\n"),
        tmp_path / "dotfile",
    )
    link.rename(target)
    link.symlink_to(target)
    update_config(theme="light")
    assert link.is_symlink()
    assert "# Mine" in target.read_text()
    assert "# Patient" in target.read_text()
    assert tomllib.loads(target.read_text()) == {
        "model": "openai/big",
        "api_base": URL_A,
        "theme": "light",
        "loop": {"repeats": 3},
    }


def test_updating_leaves_a_model_table_and_a_malformed_file_unchanged(write_config):
    write_config('[loop]\nrepeats = 3\n[model]\nid = "openai/x"\n')
    with pytest.raises(CdsError, match=r"has a \[model\] table"):
        update_config(model="local")
    assert load_config().settings.model.id == "openai/x"
    path = write_config("model = ")
    with pytest.raises(CdsError, match="not valid TOML"):
        update_config(theme="light")
    assert path.read_text() == "model = "


KEYS = st.sampled_from(
    [*Settings.model_fields, "api_base", "models", "keys", "theme", "models.a", "models.a.id", "models.a.api_base"]
) | st.sampled_from(["model.id", "model.api_base", "roles.worker", "tiers.1", "method_options.tot", "loop.repeats"])
VALUES = st.sampled_from(
    ["1", "-1", "nan", "true", '""', '"a"', '"none"', '"local"', f'"{URL_A}"', '"http://["', "[]", "{}"]
)


@property_settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_file_gives_valid_settings_or_a_plain_error(write_config, table):
    write_config("\n".join(f"{key} = {value}" for key, value in table.items()))
    with suppress(CdsError):
        resolved = load_config().settings
        assert Settings.model_validate(dict(resolved)) == resolved
