/*
 * sift.h
 *		Finding through the target's index which staged rows are new or changed.
 */
#ifndef RIVET_POSTGRES_SIFT_H
#define RIVET_POSTGRES_SIFT_H

#include "postgres/stage.h"
#include "postgres/target.h"

/*
 * Replaces what `changed` and `missing` hold.  A changed row is instead updated on the spot where
 * that is all that UPDATE would do.  Returns false, having done nothing, if rows cannot be found
 * this way.
 */
extern bool sift_rows(const Target *target, Stage *rows, Stage *changed, Stage *missing);

#endif
