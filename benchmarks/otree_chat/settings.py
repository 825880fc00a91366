SESSION_CONFIGS = [{"name": "chat", "app_sequence": ["chat"], "num_demo_participants": 1}]
SESSION_CONFIG_DEFAULTS = {"real_world_currency_per_point": 1, "participation_fee": 0, "doc": ""}
LANGUAGE_CODE = "en"
REAL_WORLD_CURRENCY_CODE = "USD"
USE_POINTS = False
ADMIN_USERNAME = "admin"
SECRET_KEY = "only-for-a-benchmark-on-loopback"
