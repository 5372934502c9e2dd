/*
 * scan.h
 *		Running the scan of a Spanner table.
 */
#ifndef RIVET_FDW_SCAN_H
#define RIVET_FDW_SCAN_H

#include "foreign/fdwapi.h"

extern void scan_set_routines(FdwRoutine *routine);

#endif
