/*
 * parquet_zstd.h
 *		Compressing pages with no more effort than each column repays.
 */
#ifndef RIVET_PARQUET_ZSTD_H
#define RIVET_PARQUET_ZSTD_H

typedef enum ParquetEffort
{
	PARQUET_MATCH,	 /* zstd's level 1 */
	PARQUET_ENTROPY, /* codes single bytes and seeks no repeats */
	PARQUET_STORE,
} ParquetEffort;

/* What a column's earlier pages have shown.  Begins as zeros. */
typedef struct ParquetHabit
{
	ParquetEffort effort;
	Size interval; /* bytes from one trial to the next */
	int64 until_trial;
} ParquetHabit;

typedef struct ParquetZstd ParquetZstd;

/* It lives in the current memory context. */
extern ParquetZstd *parquet_zstd_create(void);

extern Size parquet_zstd_room(Size size);

/* Writes one frame, given parquet_zstd_room() bytes, and returns its size. */
extern Size parquet_zstd_compress(ParquetZstd *zstd, ParquetHabit *habit, char *out,
								  const char *page, Size size);

#endif
