from fastapi import APIRouter

from app.web.console import ratings
from app.web.participant import rater

router = APIRouter()
router.include_router(rater.router)
router.include_router(ratings.router)
