// TileLang's templates include this. No call between cards is emulated.
#pragma once
